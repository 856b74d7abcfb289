"""What `derive` and `reference` refuse."""

MOST_SCALARS = 3
MOST_GAUSSIAN_VALUES = 1000
# Deterministics are reported until the summary has this many rows.
MOST_REPORTED_VALUES = 2000
# Of the nodes times the reported values.
MOST_MOMENTS = 20_000_000
# Of any one matrix, such as the rows times the Gaussian values.
MOST_ENTRIES = 50_000_000


class UnsupportedModel(ValueError):
    """The model's posterior is beyond the reach of what was asked to find it."""


class NoPosterior(UnsupportedModel):
    """The posterior is improper or has no density, so that no other method would do better."""


def allow_entries(count: int) -> None:
    if count > MOST_ENTRIES:
        raise UnsupportedModel(
            f"The model needs a matrix of {count:,} entries, and the limit is {MOST_ENTRIES:,}: "
            "check it on fewer rows."
        )
