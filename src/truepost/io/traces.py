"""Read draws from ArviZ netCDF, CmdStan CSV, or plain CSV with chain and draw columns.

A CSV column becomes a variable under the column's own name, such as beta.1. Matching those names
to a model's is left to the check.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from truepost.tables.parts import naming
from truepost.tables.streams import decoded, encoding_of, open_bytes, start_of
from truepost.wording import listed

# The most that one file may hold, after unzipping.
MOST_BYTES = 1 << 30

_GROUPS = ("posterior", "sample_stats")
_DIMS = ("chain", "draw")
# The names that columns have in the tables of various samplers.
_CHAIN = ("chain", ".chain", "chain__")
_DRAW = ("draw", ".iteration", "iteration", "iter__", ".draw", "draw__")
_DIVERGENT = ("divergent__", "diverging")


def read_trace(paths: Sequence[Path | str]) -> xr.DataTree:
    """Read the chains of all the files into the groups posterior and sample_stats."""
    if not paths:
        raise ValueError("Name at least one file of draws.")
    parts = []
    for path in map(Path, paths):
        if str(path) != "-":
            path.stat()  # A caller can catch FileNotFoundError.
        with naming(str(path)):
            parts.append(_read(path))
            for earlier, other in zip(paths, parts[:-1], strict=False):
                _require_other_chains(parts[-1]["posterior"], other["posterior"], earlier)
    groups = [group for group in _GROUPS if all(part.get(group) for part in parts)]
    return xr.DataTree.from_dict({group: _chains([p[group] for p in parts]) for group in groups})


def _require_other_chains(draws: xr.Dataset, earlier: xr.Dataset, file: Path | str) -> None:
    """Require the `draws` to be further chains of the same run as those of an `earlier` file."""
    if odd := sorted(map(str, set(draws) ^ set(earlier))):
        raise ValueError(f"This and {file} hold different variables, such as {odd[0]}.")
    _require_equally_long([draws.sizes["draw"], earlier.sizes["draw"]])
    if draws.equals(earlier):
        raise ValueError(f"It holds the same draws as {file}: give each chain once.")


def _require_equally_long(lengths: Sequence[int]) -> None:
    if (least := min(lengths)) != (most := max(lengths)):
        raise ValueError(f"The chains have {least} to {most} draws: they must be equally long.")


def _chains(parts: list[xr.Dataset]) -> xr.Dataset:
    """Join the files' chains, with the variables that all of them have."""
    if not (shared := [name for name in parts[0] if all(name in part for part in parts)]):
        return xr.Dataset()
    try:
        whole = xr.concat([part[shared] for part in parts], "chain", join="exact")
    except ValueError as error:
        raise ValueError(f"The files' variables have different coordinates: {error}") from None
    return whole.assign_coords({dim: np.arange(whole.sizes[dim]) for dim in _DIMS})


def _read(path: Path) -> dict[str, xr.Dataset]:
    with open_bytes(path) as stream:
        if stream.seek(0, io.SEEK_END) > MOST_BYTES:
            raise ValueError(f"It holds more than {MOST_BYTES >> 30} GiB: thin the draws.")
        if start_of(stream, 4) == b"\x89HDF":
            return _netcdf(stream.read())
        try:
            with decoded(stream, encoding_of(stream)) as text:
                lines = [line for line in text if line.strip()]
        except ValueError:
            raise ValueError("It is neither netCDF-4, as ArviZ writes, nor CSV text.") from None
    return _csv(lines)


def _netcdf(content: bytes) -> dict[str, xr.Dataset]:
    """Read a DataTree's groups, or a lone Dataset as the posterior."""
    groups = {}
    try:
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
            nodes = tree.children if "posterior" in tree.children else {"posterior": tree}
            for name in nodes.keys() & _GROUPS:
                group = nodes[name].to_dataset().drop_vars(_DIMS, errors="ignore")
                drawn = [each for each in group if set(_DIMS) <= set(group[each].dims)]
                groups[name] = group[drawn].load()
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"It is not a readable netCDF file: {error}") from None
    if not groups["posterior"]:
        raise ValueError("It has no posterior group with chain and draw dimensions.")
    return groups


def _csv(lines: list[str]) -> dict[str, xr.Dataset]:
    """Read a table with a row for each draw. Its comments may hold CmdStan's settings."""
    table = _table([line for line in lines if not line.startswith("#")])
    chain, draw = (next((c for c in names if c in table), None) for names in (_CHAIN, _DRAW))
    if chain and draw:
        values = _by_chain(table, chain, draw)
    elif "lp__" in table and not chain:
        values = table.to_numpy()[None, _warm_up(lines) :]
    else:
        raise ValueError(f"It needs columns named chain and draw, but has {listed(table, 3)}.")
    columns = {name: values[..., i] for i, name in enumerate(table.columns)}
    others = (*_CHAIN, *_DRAW, *_DIVERGENT, "")
    draws = {n: (_DIMS, x) for n, x in columns.items() if n not in others and not n.endswith("__")}
    if not draws or not values.size:
        raise ValueError("It holds no draws, besides any warm-up.")
    if slashed := [name for name in draws if "/" in name]:
        raise ValueError(f"The column {slashed[0]} has a slash, which ArviZ forbids: number it.")
    stats = {"energy": (_DIMS, columns["energy__"])} if "energy__" in columns else {}
    for name in columns.keys() & _DIVERGENT:
        stats["diverging"] = _DIMS, columns[name] > 0
    return {"posterior": xr.Dataset(draws), "sample_stats": xr.Dataset(stats)}


def _table(lines: list[str]) -> pd.DataFrame:
    """Read a header and rows of numbers. The chains may have names instead of numbers."""
    if len(lines) < 2:
        raise ValueError("It holds no draws.")
    mark = next((each for each in ";\t" if each in lines[0] and each in lines[1]), ",")
    # Some programs leave beta[1,2] unquoted in a header.
    header = re.sub(r"\[[^][]*\]", lambda index: index[0].replace(",", "\x1f"), lines[0])
    fields = next(csv.reader([header], delimiter=mark))
    names = [field.strip().replace("\x1f", ",") for field in fields]
    names = [name.lower() if name.lower() in _CHAIN + _DRAW else name for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"It has two columns named {repeated[0]!r}.")
    if lines[-1].count(mark) < len(names) - 1:
        raise ValueError("It ends in the middle of a row: was the sampler still running?")
    body = "".join(lines[1:])
    text = io.StringIO(body.replace(",", ".") if mark == ";" else body)
    try:
        table = pd.read_csv(text, sep=mark, header=None, skipinitialspace=True, low_memory=False)
        table.columns = pd.Index(names)
    except ValueError as error:
        raise ValueError(f"Its rows have different lengths: {str(error).strip()}") from None
    for name in table.columns.intersection([*_CHAIN]):
        table[name] = table[name].rank(method="dense")
    try:
        return table.astype(float)
    except ValueError as error:
        raise ValueError(f"Every cell must be a number, but it {error}.") from None


def _by_chain(table: pd.DataFrame, chain: str, draw: str) -> np.ndarray:
    """Arrange the table as (chain, draw, column), whatever the order of its rows."""
    if table[[chain, draw]].isna().any(axis=None) or table.duplicated([chain, draw]).any():
        raise ValueError(f"Some rows have the same {chain} and {draw}, or lack one of them.")
    _require_equally_long(lengths := table[chain].value_counts().tolist())
    return table.sort_values([chain, draw]).to_numpy().reshape(len(lengths), -1, table.shape[1])


def _warm_up(lines: list[str]) -> int:
    """Count the rows of a CmdStan file that are saved warm-up, from the settings at its top."""
    found = (re.match(r"#\s*(\w+)\s*=\s*(\S+)", line) for line in reversed(lines))
    settings = {each[1]: each[2] for each in found if each}
    if settings.get("method", "sample") != "sample":
        raise ValueError(f"It is from CmdStan's {settings['method']} method, not from sample.")
    is_saved = settings.get("save_warmup") in ("1", "true")
    if not is_saved or settings.get("algorithm") == "fixed_param":
        return 0
    iterations = settings.get("num_warmup", settings.get("warmup", ""))
    thin = settings.get("thin", "1")
    if not (iterations.isdecimal() and thin.isdecimal() and int(thin)):
        raise ValueError("It has saved its warm-up, but does not say how long that is.")
    return math.ceil(int(iterations) / int(thin))
