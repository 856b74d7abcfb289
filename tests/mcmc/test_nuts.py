import os
import signal

import pytest

from truepost.mcmc.nuts import sample_density
from truepost.mcmc.run import Run


def test_ctrl_c_raises_instead_of_returning_the_draws_so_far():
    calls = []

    def log_density(x):
        calls.append(x)
        if len(calls) == 3000:
            os.kill(os.getpid(), signal.SIGINT)
        return -x @ x / 2, -x

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sample_density(log_density, 2, Run(seed=0, draws=1_000_000, tune=100))
    finally:
        signal.signal(signal.SIGINT, earlier)
