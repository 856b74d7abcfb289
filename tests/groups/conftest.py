import pandas as pd
import pytest

from tests.groups import dense


@pytest.fixture(scope="session")
def crossed():
    return dense.table()


@pytest.fixture
def six_rows():
    return pd.DataFrame({"g": ["lo", "lo", "mid", "mid", "hi", "hi"], "y": [0, 2, 3, 5, 8, 10]})


@pytest.fixture(scope="session")
def lme4_table(reference_data):
    def read(name):
        return pd.read_csv(next((reference_data / "groups").glob(f"{name}.csv*")))

    return read
