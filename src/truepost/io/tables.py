"""Read a table from a file."""

from pathlib import Path

import pandas as pd


def read_table(path: Path) -> pd.DataFrame:
    """A CSV file, indexed by line number."""
    try:
        frame = pd.read_csv(path, skip_blank_lines=False)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as CSV: {error}") from None
    frame.index = pd.RangeIndex(2, len(frame) + 2, name="line")
    return frame
