import pandas as pd
import pytest

from truepost.features import Features, Formula


@pytest.fixture(scope="session")
def freeze():
    """freeze("y ~ x", x=[1, 2]) or freeze("y ~ x", frame). A missing y is filled with ones."""

    def freeze(text, frame=None, **columns):
        frame = pd.DataFrame(columns) if frame is None else frame
        frame = frame if "y" in frame else frame.assign(y=1.0)
        return Features.freeze(Formula.parse(text, frame.columns), frame)

    return freeze


@pytest.fixture(scope="session")
def design(freeze):
    """The design, without an intercept, on the rows that it was frozen from or at other x."""

    def design(terms, at=None, **columns):
        frame = pd.DataFrame(columns if at is None else {"x": at})
        return freeze(f"y ~ 0 + {terms}", **columns).design(frame)

    return design
