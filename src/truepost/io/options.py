"""What a user can tell the table reader. The command line imports this before it starts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableOptions:
    """Each one overrides a detection. `missing` adds spellings of a missing value."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes . or , and not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"--date-order takes dmy, mdy or ymd, not {self.date_order!r}.")
