import gzip

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from truepost.io.traces import read_trace

PLAIN = 'chain,draw,mu,"b[1,2]"\n0,0,1.5,5\n0,1,2,6\n1,0,3,7\n1,1,4,8\n'
STAN = "# method = sample (Default)\n# num_warmup = 3\n# save_warmup = {}\n# thin = 2\n{}"
ROWS = "lp__,divergent__,beta.1\n0,1,10\n0,0,20\n{}0,1,30\n0,0,40\n# Elapsed Time: 1\n"


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"{i}.csv" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(paths)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        gzip.compress(PLAIN.encode()),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace('"', ""),
        "chain;draw;mu;b[1,2]\n0;0;1,5;5\n0;1;2;6\n1;0;3;7\n1;1;4;8\n",
        ',Draw,Chain,mu,"b[1,2]"\n0,2,b,4,8\n1,1,a,1.5,5\n2,1,b,3,7\n3,2,a,2,6\n',
        'mu,"b[1,2]",.chain,.iteration,.draw\n1.5,5,1,1,1\n2,6,1,2,2\n3,7,2,1,3\n4,8,2,2,4\n',
    ],
    ids=["plain", "gzip", "windows", "unquoted", "semicolons", "shuffled", "r"],
)
def test_a_csv_reads_the_same_however_it_was_saved(read, content):
    posterior = read(content)["posterior"]
    assert list(posterior.data_vars) == ["mu", "b[1,2]"]
    assert_array_equal(posterior["mu"], [[1.5, 2], [3, 4]])


@pytest.mark.parametrize(
    ("saved", "marker", "kept"),
    [
        ("1", "# Adaptation terminated\n", [30, 40]),
        ("true", "", [30, 40]),
        ("0", "", [10, 20, 30, 40]),
    ],
)
def test_cmdstans_saved_warm_up_is_left_out(read, saved, marker, kept):
    trace = read(STAN.format(saved, ROWS.format(marker)))
    assert_array_equal(trace["posterior"]["beta.1"], [kept])
    assert trace["sample_stats"]["diverging"].sum() == len(kept) // 2


@pytest.mark.parametrize("run", ["warmup", "nowarmup"])
def test_real_cmdstan_files_give_a_chain_each(reference_data, run):
    paths = sorted((reference_data / "traces").glob(f"eight_schools_{run}-*.csv"))
    tau = read_trace(paths)["posterior"]["tau"]
    rows = [line for line in paths[2].read_text().splitlines() if not line.startswith("#")]
    column = rows[0].split(",").index("tau")
    assert tau.shape == (4, 100)
    assert_array_equal(tau[2], [float(row.split(",")[column]) for row in rows[-100:]])


def test_netcdf_files_are_joined_by_chain_and_keep_their_labels(tmp_path):
    for i in range(2):
        values = (("chain", "draw", "k"), np.full((2, 3, 2), float(i)))
        posterior = xr.Dataset({"w": values}, coords={"k": ["a", "b"], "chain": [0, 1]})
        groups = {"posterior": posterior, "warmup_posterior": posterior + 9}
        xr.DataTree.from_dict(groups).to_netcdf(tmp_path / f"{i}.nc", engine="h5netcdf")
    w = read_trace([tmp_path / "0.nc", tmp_path / "1.nc"])["posterior"]["w"]
    assert_array_equal(w.sel(k="b", draw=0), [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ([""], "no draws"),
        (["a,b\n1,2\n"], "chain and draw"),
        ([PLAIN + "1,2,5,9\n"], "equally long"),
        ([PLAIN + "1,1,5,9\n"], "same chain and draw"),
        ([PLAIN + "1,2"], "middle of a row"),
        ([PLAIN + "1,2,3,4,5\n"], "different lengths"),
        ([PLAIN.replace("1.5", "high")], "'high'"),
        ([PLAIN.replace("draw", "mu")], "two columns"),
        ([PLAIN, PLAIN], "same draws"),
        ([PLAIN, PLAIN.replace("mu", "nu")], "different variables"),
        ([gzip.compress(PLAIN.encode())[:-9]], "damaged"),
        ([b"\x89HDF\r\n\x1a\n"], "not a readable netCDF"),
        ([b"\x80\x04\x95"], "neither netCDF"),
        (["# method = optimize\nlp__,a\n1,2\n"], "optimize"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, contents, cause):
    with pytest.raises(ValueError, match=cause):
        read(*contents)


def test_stans_energies_are_kept_for_the_report(tmp_path):
    (tmp_path / "chain.csv").write_text("lp__,energy__,mu\n0,3.5,1\n0,4.5,2\n")
    stats = read_trace([tmp_path / "chain.csv"])["sample_stats"]
    assert stats["energy"].to_numpy().tolist() == [[3.5, 4.5]]
