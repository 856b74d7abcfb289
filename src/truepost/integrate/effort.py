"""How much an integral may cost. It is counted from sizes, so no answer depends on the machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from truepost.integrate.lattice import Lattice
from truepost.integrate.thinning import nodes_for_covariances
from truepost.posterior import Conditional
from truepost.posterior.scale import Intervals

FEWEST_POINTS, MOST_POINTS = 16_384, 300_000
# However costly the density, a sample of many values needs this many points for each of them.
_POINTS_A_VALUE = 6000
_SECOND = 1e9
_NODE_COUNTS = (1000, 500, 200, 100, 50)
# Where even those would take this long, a few scalars' nodes are cut to one for each moment.
_FAR_TOO_COSTLY, _MOST_FOR_FEWEST = 4 * _SECOND, 7
# By the number of scalars: the error to aim at, and the fewest cells that a lattice usually needs.
_TOLERANCES = {1: 1e-9, 2: 1e-9, 3: 1e-4}
_USUAL_CELLS = {1: 50, 2: 2000, 3: 40_000}


@dataclass(frozen=True)
class Effort:
    """The limits on a lattice and on an importance sample, in evaluations of the density.

    A lattice starts with a `step` of so many sds, and is refined until its error is `tolerance`,
    or is merely acceptable once it would outgrow `ample_cells`. Past `most_cells` it is given up.
    `refine` may then name axes of the finished lattice to halve, once for each mention.

    A sample spends about `points`, or more where that saves it from being refused, and keeps about
    `nodes` of them or, with `fewest_nodes`, only as many as their moments take.
    With `most_cells` or `points` at 0, that method is not tried.
    """

    tolerance: float = 1e-9
    step: float = 0.6
    ample_cells: int = 0
    most_cells: int = 0
    refine: Callable[[Lattice], Sequence[int]] = lambda _: ()
    points: int = 0
    nodes: int = 0
    fewest_nodes: bool = False

    @classmethod
    def of(cls, conditional: Conditional) -> Self:
        """Allow a lattice wherever it costs at most a second more than a sample would."""
        work, node_work = max(conditional.work, 1), max(conditional.node_work, 1)
        nodes = next((n for n in _NODE_COUNTS if n * node_work <= _SECOND), _NODE_COUNTS[-1])
        chart, size = conditional.chart, len(conditional.chart.scalars)
        fewest = max(2 * FEWEST_POINTS, _POINTS_A_VALUE * size)
        sample = cls(points=int(min(max(40 * _SECOND / work, fewest), MOST_POINTS)), nodes=nodes)
        if isinstance(chart, Intervals) and chart.is_separable and size in _USUAL_CELLS:
            cell_work = work + node_work / 2**size  # Every second cell on each axis is a node.
            sample_work = FEWEST_POINTS * work + nodes * node_work
            ample, tolerance = int(_SECOND / cell_work), _TOLERANCES[size]
            if (most := int((_SECOND + sample_work) / cell_work)) >= _USUAL_CELLS[size]:
                return replace(sample, tolerance=tolerance, ample_cells=ample, most_cells=most)
        if size <= _MOST_FOR_FEWEST and nodes * node_work > _FAR_TOO_COSTLY:
            return replace(sample, nodes=max(nodes, nodes_for_covariances(size)), fewest_nodes=True)
        return sample
