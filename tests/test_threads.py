from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import truepost
from truepost.threads import blas_threads_for, one_blas_thread


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_threads(three_rows):
    truepost.fit("y ~ x", three_rows)  # It loads every BLAS.
    with threadpool_limits(3, "blas"):
        yield


def test_only_a_large_factorisation_gets_the_users_threads():
    with one_blas_thread(), one_blas_thread():
        with blas_threads_for(10):
            assert threads() == {1}
        with blas_threads_for(2000):
            assert threads() == {3}
        assert threads() == {1}
    assert threads() == {3}


def test_no_setting_is_left_behind_by_fits_in_threads_or_by_an_error(three_rows):
    def work(_):
        return truepost.fit("y ~ x", three_rows).predict(three_rows).to_frame()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    with pytest.raises(ValueError, match="absent"):
        truepost.fit("y ~ absent", three_rows)
    assert threads() == {3}
