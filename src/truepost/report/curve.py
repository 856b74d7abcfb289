"""A fit along one predictor: the data, the mean and the two bands."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.report import predictor_axis as along
from truepost.report import style
from truepost.report.slices import Slice, with_weight
from truepost.report.subject import Output, Subject

# Beyond the data a polynomial's band is soon off any scale that shows the data.
_MOST_MARGIN = 0.4


class FittedCurve(NamedTuple):
    """One output's `prediction` along the slice `cut`, for rows of typical weight."""

    subject: Subject
    output: Output
    cut: Slice
    prediction: LinearPrediction

    @classmethod
    def of(cls, subject: Subject, output: Output, cut: Slice) -> Self:
        """Predict along a slice. Levels that are too many to name are sorted by the result."""
        predict = output.solution.predict
        if cut.span is None and len(cut.values) > along.MOST_NAMED_LEVELS:
            order = np.argsort(predict(cut.path).location)
            cut = replace(cut, values=cut.values[order], path=cut.path[order])
        return cls(subject, output, cut, predict(with_weight(cut.path, subject.typical_weight)))

    @property
    def points(self) -> Array:
        """The drawn rows' responses, each moved onto the path with its residual."""
        if self.cut.moved is None:
            return np.empty(0)
        return self.subject.points(self.output, self.cut.moved.design @ self.output.posterior.mean)

    def draw(self, axes: Axes, probability: float = 0.9) -> None:
        """Draw the mean, the bands and the points."""
        subject, output, cut, at = self
        y, (lower, upper) = self.points, at.interval(probability, noise=subject.shows_noise)
        if cut.span is None:
            share, inner = f"{probability:.0%}", at.interval(probability, noise=False)
            if subject.shows_noise:
                along.draw_band(
                    axes, cut, lower, upper, style.ALEATORIC_FILL, f"{share} with noise"
                )
            along.draw_band(axes, cut, *inner, style.EPISTEMIC_FILL, f"{share} of mean")
            along.draw_line(axes, cut, at.location)
        else:
            style.draw_bands(axes, cut.values.astype(float), at, probability, subject.shows_noise)
            axes.lines[-1].set_label("exact mean" if subject.is_exact else "mean")
        if cut.moved is not None:
            along.draw_points(axes, cut, y)
        stay_near(axes, np.concatenate([lower[cut.inside], upper[cut.inside], y]))
        along.lay_out(axes, subject, cut)
        axes.set_ylabel(style.literal(subject.axis_name(output), 26))


def stay_near(axes: Axes, seen: Array) -> None:
    """Keep the y axis from going far past these values."""
    seen = seen[np.isfinite(seen)]
    if (margin := _MOST_MARGIN * np.ptp(seen)) > 0:
        axes.set_ylim(*np.clip(axes.get_ylim(), seen.min() - margin, seen.max() + margin))
