import pytest

from tests.varying import by_hand


@pytest.fixture(scope="session")
def data():
    return by_hand.table()


@pytest.fixture(scope="session")
def line_fit(data):
    return by_hand.fit_line(data, by_hand.some_gamma())
