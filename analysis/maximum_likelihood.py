"""Is maximum likelihood least squares?

A general optimiser climbs the Gaussian likelihood of a line. It should stop at the least-squares
weights, with the noise variance RSS/N, and not the unbiased RSS/(N − 2).
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from scipy import optimize, stats

from truepost.report.style import ALEATORIC, EXACT, GUIDE, WRONG, draw_data
from truepost.studies import LINE, Out, Seed, run, save_figure, show_table


def main(out: Out = Path("out"), seed: Seed = 0) -> None:
    data = LINE.draw(seed)
    x, y, rows = data["x"].to_numpy(), data["y"].to_numpy(), len(data)

    def log_likelihood(w0: float, w1: float, variance: float) -> float:
        return stats.norm.logpdf(y, w0 + w1 * x, np.sqrt(variance)).sum()

    found = optimize.minimize(lambda p: -log_likelihood(p[0], p[1], np.exp(p[2])), np.zeros(3)).x
    w0, w1, variance = *found[:2], np.exp(found[2])
    least = LINE.fit("y ~ x", data).maximum_likelihood()
    show_table(
        {
            "": ["intercept", "slope", "noise variance"],
            "optimiser": [w0, w1, variance],
            "least squares, RSS/N": [*least.weights, least.noise_variance],
        }
    )

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.1))
    fitted, ends = least.weights[0] + least.weights[1] * x, np.array([0, 2])
    left.vlines(x, y, fitted, color=GUIDE, lw=1, label="residuals")
    left.plot(ends, least.weights[0] + least.weights[1] * ends, color=EXACT, label="least squares")
    left.plot(ends, w0 + w1 * ends, color=WRONG, ls=(0, (3, 3)), label="maximum likelihood")
    draw_data(left, x, y)
    left.set(title="The most likely line has the least squares", xlabel="x", ylabel="y")
    left.legend()

    variances = variance * np.linspace(0.55, 2, 100)
    right.plot(variances, [log_likelihood(w0, w1, v) for v in variances], color=EXACT)
    right.axvline(least.noise_variance, color=ALEATORIC, label="RSS / N")
    unbiased = least.noise_variance * rows / (rows - 2)
    right.axvline(unbiased, color=GUIDE, ls=":", label="RSS / (N − 2)")
    right.plot(variance, log_likelihood(w0, w1, variance), "o", color=WRONG, label="maximum")
    right.set(title="The most likely noise", xlabel="noise variance σ²", ylabel="log likelihood")
    right.legend()
    save_figure(figure, out / "maximum_likelihood.png")


if __name__ == "__main__":
    run(main)
