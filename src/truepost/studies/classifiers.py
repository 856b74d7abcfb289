"""The figure of a classifier's entropy, which a model script and a study both draw."""

from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report.style import ALEATORIC_FILL, EPISTEMIC_FILL
from truepost.studies.classify.belief import Belief


def draw_entropy(axes: Axes, x: Array, belief: Belief) -> None:
    """Draw the epistemic part stacked on the aleatoric, along one input."""
    noise, total = belief.aleatoric, belief.entropy
    axes.fill_between(x, 0, noise, color=ALEATORIC_FILL, lw=0, label="aleatoric")
    axes.fill_between(x, noise, total, color=EPISTEMIC_FILL, lw=0, label="epistemic")
    axes.set(xlabel="x", ylabel="entropy (bits)", ylim=(0, 1.03), xlim=(x[0], x[-1]))
