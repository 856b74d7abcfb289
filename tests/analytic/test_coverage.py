import numpy as np
import pytest

from benchmarks.interval_coverage import coverage


@pytest.mark.parametrize(("rows", "columns"), [(6, 1), (20, 100), (100, 3)])
def test_default_90_percent_intervals_cover_86_to_96_percent(rows, columns):
    """The benchmark measures this closely. Here it must hold within three standard errors."""
    rng = np.random.default_rng(0)
    each = [coverage(rows, columns, 1, rng) for _ in range(40)]
    error = 3 * np.std(each) / np.sqrt(len(each))
    assert 0.86 - error < np.mean(each) < 0.96 + error
