"""What a user can tell the table reader. The command line imports this before it starts."""

from dataclasses import dataclass

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class TableOptions:
    """Each one overrides a detection. `missing` replaces the usual spellings of no value.

    `real` lists numbers that are values, though they look like codes for a missing one.
    """

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    real: tuple[float, ...] = ()

    @property
    def separator(self) -> str | None:
        """The character that `delimiter` is, or names."""
        return self.delimiter and _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)

    def __post_init__(self) -> None:
        if (mark := self.separator) is not None and (len(mark) != 1 or mark in '"\r\n\0'):
            raise ValueError(f"--delimiter takes one character, tab or space, not {mark!r}.")
        if self.header_line is not None and not 0 < self.header_line < 2**31:
            raise ValueError(f"--header-line counts from 1, and cannot be {self.header_line}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes . or , and not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"--date-order takes dmy, mdy or ymd, not {self.date_order!r}.")
