"""Read draws from ArviZ netCDF, CmdStan CSV, or plain CSV with chain and draw columns.

A CSV column becomes a variable under the column's own name, such as beta.1. Matching those names
to a model's is left to the check.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from truepost.labels import align
from truepost.tables.parts import naming
from truepost.tables.streams import decoded, encoding_of, open_bytes, start_of

# The most that one file may hold, after unzipping.
MOST_BYTES = 1 << 30

_GROUPS = ("posterior", "sample_stats")
_CHAIN, _DRAW = (
    ("chain", ".chain", "chain__"),
    ("draw", ".iteration", "iteration", "iter__", ".draw", "draw__"),
)
_DIVERGENT = ("divergent__", "diverging")


def read_trace(paths: Sequence[Path | str]) -> xr.DataTree:
    """The chains of all the files, as the groups posterior and sample_stats."""
    files = [Path(path) for path in paths]
    if not files:
        raise ValueError("Name at least one file of draws.")
    parts = [_read(path) for path in files]
    first = parts[0]["posterior"]
    for i, (path, part) in enumerate(zip(files, parts, strict=True)):
        draws = part["posterior"]
        if set(draws) != set(first):
            odd = min(map(str, set(draws) ^ set(first)))
            raise ValueError(f"{path} and {files[0]} hold different variables, such as {odd}.")
        if draws.sizes["draw"] != first.sizes["draw"]:
            raise ValueError(
                f"{path} has {draws.sizes['draw']} draws a chain and {files[0]} has "
                f"{first.sizes['draw']}: the chains must be equally long."
            )
        for dim in set(draws.indexes) & set(first.indexes) - {"chain", "draw"}:
            labels, expected = [draws.indexes[dim]], [first.indexes[dim]]
            what, positions = f"{dim} in {path}", np.arange(draws.sizes[dim])
            order = align(positions, expected, what, str(files[0]), labels=labels)
            draws = part["posterior"] = draws.isel({dim: order})
        for earlier, other in zip(files[:i], parts, strict=False):
            if draws.equals(other["posterior"]):
                raise ValueError(f"{path} holds the same draws as {earlier}: give each chain once.")
    groups = [group for group in _GROUPS if all(group in part for part in parts)]
    return xr.DataTree.from_dict({group: _chains([p[group] for p in parts]) for group in groups})


def _chains(parts: list[xr.Dataset]) -> xr.Dataset:
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    try:
        whole = (
            xr.concat([part[shared] for part in parts], "chain", join="exact")
            if shared
            else parts[0]
        )
    except ValueError as error:
        raise ValueError(f"The files' variables have different coordinates: {error}") from None
    return whole.assign_coords({dim: np.arange(whole.sizes[dim]) for dim in ("chain", "draw")})


def _read(path: Path) -> dict[str, xr.Dataset]:
    if str(path) != "-":
        path.stat()  # A caller can catch FileNotFoundError.
    with ExitStack() as stack:
        with naming(str(path)):
            stream = stack.enter_context(open_bytes(path))
        if stream.seek(0, io.SEEK_END) > MOST_BYTES:
            raise ValueError(f"{path} holds more than {MOST_BYTES >> 30} GiB: thin the draws.")
        if start_of(stream, 4) in (b"\x89HDF", b"CDF\x01", b"CDF\x02"):
            return _netcdf(path, stream.read())
        try:
            with decoded(stream, encoding_of(stream)) as text:
                content = text.read()
        except ValueError:
            raise ValueError(f"{path} is neither netCDF nor CSV text in UTF-8.") from None
    return _csv(path, content)


def _netcdf(path: Path, content: bytes) -> dict[str, xr.Dataset]:
    groups = {}
    try:
        with _open_tree(content) as tree:
            nodes = tree.children if "posterior" in tree.children else {"posterior": tree}
            for name in _GROUPS:
                if name in nodes and {"chain", "draw"} <= set(nodes[name].dims):
                    group = nodes[name].to_dataset().drop_vars(["chain", "draw"], errors="ignore")
                    drawn = [n for n in group if {"chain", "draw"} <= set(group[n].dims)]
                    groups[name] = group[drawn].load()
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is not a readable netCDF file: {error}") from None
    if not groups.get("posterior"):
        raise ValueError(f"{path} has no posterior group with chain and draw dimensions.")
    return groups


def _open_tree(content: bytes) -> xr.DataTree:
    if content.startswith(b"CDF"):  # netCDF-3 has no groups.
        return xr.DataTree(xr.load_dataset(io.BytesIO(content), engine="scipy"))
    return xr.open_datatree(io.BytesIO(content), engine="h5netcdf")


def _csv(path: Path, text: str) -> dict[str, xr.Dataset]:
    lines = [line for line in text.splitlines() if line.strip()]
    table = _table(path, [line for line in lines if not line.startswith("#")])
    chain, draw = (next((c for c in names if c in table), None) for names in (_CHAIN, _DRAW))
    if chain and draw:
        values = _by_chain(path, table, chain, draw)
    elif "lp__" in table and not chain:
        values = table.to_numpy()[None, _warm_up(path, lines) :]
    else:
        raise ValueError(
            f"{path} is not from CmdStan, so it needs columns named chain and draw; its first "
            f"column is {table.columns[0]!r}."
        )
    if not values.size:
        raise ValueError(f"{path} holds no draws after its warm-up.")
    columns = {name: (("chain", "draw"), values[..., i]) for i, name in enumerate(table.columns)}
    others = (*_CHAIN, *_DRAW, *_DIVERGENT, "")
    draws = {n: c for n, c in columns.items() if n not in others and not n.endswith("__")}
    if not draws:
        raise ValueError(f"{path} has no column of draws.")
    if slashed := [name for name in draws if "/" in name]:
        raise ValueError(f"In {path}, {slashed[0]} has a slash, which ArviZ forbids: number it.")
    groups = {"posterior": xr.Dataset(draws)}
    stats = {}
    if name := next((name for name in _DIVERGENT if name in columns), None):
        stats["diverging"] = ("chain", "draw"), columns[name][1] > 0
    if "energy__" in columns:
        stats["energy"] = ("chain", "draw"), columns["energy__"][1]
    if stats:
        groups["sample_stats"] = xr.Dataset(stats)
    return groups


def _table(path: Path, lines: list[str]) -> pd.DataFrame:
    if len(lines) < 2:
        raise ValueError(f"{path} holds no draws.")
    separator = next((mark for mark in ";\t" if mark in lines[0] and mark in lines[1]), ",")
    # Some programs leave beta[1,2] unquoted in a header.
    header = re.sub(r"\[[^][]*\]", lambda index: index[0].replace(",", "\x1f"), lines[0])
    names = [
        n.strip().replace("\x1f", ",") for n in next(csv.reader([header], delimiter=separator))
    ]
    names = [name.lower() if name.lower() in _CHAIN + _DRAW else name for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}.")
    body = "\n".join(lines[1:])
    try:
        table = pd.read_csv(
            io.StringIO(body.replace(",", ".") if separator == ";" else body),
            sep=separator,
            header=None,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} has rows of different lengths: {str(error).strip()}") from None
    if table.shape[1] != len(names):
        raise ValueError(f"{path} has {len(names)} names but {table.shape[1]} values in a row.")
    if lines[-1].count(separator) < len(names) - 1:
        raise ValueError(f"{path} ends in the middle of a row: was the sampler still running?")
    table.columns = pd.Index(names)
    for name in names:
        if name in _CHAIN and table[name].notna().all():
            table[name] = pd.factorize(table[name], sort=True)[0]
        elif not pd.api.types.is_numeric_dtype(table[name]):
            numbers = pd.to_numeric(table[name], errors="coerce")
            if len(words := table.loc[numbers.isna() & table[name].notna(), name]):
                raise ValueError(f"In {path}, {name} holds {words.iloc[0]!r}, which is no number.")
            table[name] = numbers
    return table.astype(float)


def _by_chain(path: Path, table: pd.DataFrame, chain: str, draw: str) -> np.ndarray:
    """Arrange the table as (chain, draw, column), whatever the order of its rows."""
    if table[[chain, draw]].isna().any(axis=None):
        raise ValueError(f"In {path}, some rows have no {chain} or no {draw}.")
    if table.duplicated([chain, draw]).any():
        raise ValueError(f"In {path}, two rows have the same {chain} and {draw}.")
    lengths = table[chain].value_counts()
    if lengths.nunique() > 1:
        raise ValueError(
            f"In {path}, the chains have from {lengths.min()} to {lengths.max()} draws: they must "
            "be equally long."
        )
    return table.sort_values([chain, draw]).to_numpy().reshape(len(lengths), -1, table.shape[1])


def _warm_up(path: Path, lines: list[str]) -> int:
    """How many of a CmdStan file's rows are saved warm-up."""
    comments = "\n".join(line for line in lines if line.startswith("#"))
    settings = dict(reversed(re.findall(r"^#\s*(\w+)\s*=\s*(\S+)", comments, re.MULTILINE)))
    if settings.get("method", "sample") != "sample":
        raise ValueError(f"{path} is from CmdStan's {settings['method']} method, not from sample.")
    rows = 0
    for line in lines:
        if line.startswith("# Adaptation terminated"):
            return max(rows - 1, 0)
        rows += not line.startswith("#")
    if (
        settings.get("save_warmup") not in ("1", "true")
        or settings.get("algorithm") == "fixed_param"
    ):
        return 0
    warm_up, thin = (
        settings.get("num_warmup", settings.get("warmup", "")),
        settings.get("thin", "1"),
    )
    if not (warm_up.isdecimal() and thin.isdecimal() and int(thin)):
        raise ValueError(f"{path} has saved its warm-up, but does not say how long that is.")
    return -(-int(warm_up) // int(thin))
