"""What `derive` and `reference` refuse."""

# This many Gaussian values may be other than levels, and so be solved as a dense problem.
MOST_SHARED_VALUES = 1000
# Deterministics are reported until the summary has this many rows, or three for each level.
MOST_REPORTED_VALUES = 2000
# The number of nodes times the number of reported values is kept below this.
MOST_MOMENTS = 20_000_000
# That product may reach this, for what cannot be left out and for the Deterministics of levels.
MOST_HELD_MOMENTS = 100_000_000
# No one matrix, such as the rows by the Gaussian values, may have more entries than this.
MOST_ENTRIES = 50_000_000


class UnsupportedModel(ValueError):
    """The model's posterior is beyond the reach of what was asked to find it."""


class NoPosterior(UnsupportedModel):
    """The posterior is improper or has no density, so that no other method would do better."""


class UnreadableOperation(UnsupportedModel):
    """One of the graph's operations failed when it was worked out with NumPy."""


def too_dense(cause: str) -> UnsupportedModel:
    """Make the error for too many Gaussian values that must be solved for together."""
    return UnsupportedModel(
        f"{cause}, and the limit is {MOST_SHARED_VALUES:,} Gaussian values besides levels, of "
        "which no observation or prior involves two, as in effect[group]: check a smaller version "
        "of the model."
    )


def not_fixed(subject: str) -> str:
    """Word the refusal of random numbers that are not among the model's variables."""
    return (
        f"{subject} depends on random numbers that are not variables of the model, as from a "
        "minibatch, a simulator or a .dist(), so it has no fixed density."
    )


def allow_entries(count: int) -> None:
    """Refuse a matrix of this many entries, if that is too many."""
    if count > MOST_ENTRIES:
        raise UnsupportedModel(
            f"The model needs a matrix of {count:,} entries, and the limit is {MOST_ENTRIES:,}: "
            "check it on fewer rows."
        )
