"""What a formula may ask for. Each limit is checked before the time or memory is spent."""

MAX_COLUMNS = 2_000
MAX_CURVES = 100  # the levels of g in gp(x, by=g), whose centres share those columns
MAX_INPUTS = 100  # of one gp term
MAX_LENGTH_SCALES_APART = 1e15  # beyond which a float cannot tell neighbours apart
MAX_DEGREE = 30
MAX_CHARACTERS = 50_000
MAX_NESTING = 100
MAX_FACTORS = 30  # in one interaction
# Terms built while expanding a formula, repeats included. Real formulas stay far below it.
MAX_STEPS = 100_000
MAX_TIED_VALUES = 5_000_000  # held to place the knots of a table in parts, where ties demand it


def require_width(columns: int, subject: str) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{subject} needs more than the limit of {MAX_COLUMNS:,} design columns; "
            "use fewer terms, levels or basis functions."
        )
