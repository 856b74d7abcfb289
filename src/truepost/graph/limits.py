"""What `derive` and `reference` refuse."""

MOST_SCALARS = 3
MOST_GAUSSIAN_VALUES = 20_000
# Of those, the ones that are not levels, and so are solved as a dense problem.
MOST_SHARED_VALUES = 1000
# Deterministics are reported until the summary has this many rows, or three for each level.
MOST_REPORTED_VALUES = 2000
# Of the nodes times the reported values.
MOST_MOMENTS = 20_000_000
# The same, for what cannot be left out and for the Deterministics of levels.
MOST_HELD_MOMENTS = 100_000_000
# Of any one matrix, such as the rows times the Gaussian values.
MOST_ENTRIES = 50_000_000


class UnsupportedModel(ValueError):
    """The model's posterior is beyond the reach of what was asked to find it."""


class NoPosterior(UnsupportedModel):
    """The posterior is improper or has no density, so that no other method would do better."""


class UnreadableOperation(UnsupportedModel):
    """One of the graph's operations failed when it was worked out with NumPy."""


def too_dense(cause: str) -> UnsupportedModel:
    return UnsupportedModel(
        f"{cause}, and the limit is {MOST_SHARED_VALUES:,} Gaussian values besides levels, of "
        "which no observation or prior involves two, as in effect[group]: check a smaller version "
        "of the model."
    )


def allow_entries(count: int) -> None:
    if count > MOST_ENTRIES:
        raise UnsupportedModel(
            f"The model needs a matrix of {count:,} entries, and the limit is {MOST_ENTRIES:,}: "
            "check it on fewer rows."
        )
