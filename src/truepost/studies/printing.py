"""A script's numbers, as a table on standard output."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def show_table(columns: Mapping[str, Any] | pd.DataFrame) -> None:
    """Print named columns to four digits, and then a blank line."""
    print(pd.DataFrame(columns).to_string(index=False, float_format="{:.4g}".format), end="\n\n")
