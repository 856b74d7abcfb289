"""What a caller can ask a column to hold."""

from typing import Literal

# A quantity is a number or a date. A category is text, numbers or booleans, whichever fits.
type Need = Literal["anything", "category", "text", "booleans", "quantity", "dates", "numbers"]
type Level = str | bool | int | float

MAX_LEVELS = 2_000
