"""The transform that takes each free variable to the real line: PyMC's, with four exceptions."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform


def transform_of(rv: Any, given: Any, shape: tuple[int, ...], keep_edges: bool) -> Any:
    """Choose a variable's transform. One with none gets its default, unless `keep_edges` is set."""
    if given is None and not keep_edges:
        given = transforms._default_transform(rv.owner.op, rv)
    if given is transforms.circular:  # It goes round for ever, so a density has no integral.
        return transforms.Interval(-np.pi, np.pi)
    if type(given) is transforms.CholeskyCovPacked:
        return _ScaledRows(shape[-1])
    if type(given) is transforms.CholeskyCorrTransform:
        return _ShortTailedCorrelations(shape[-1])
    return given


class _ShortTailedCorrelations(transforms.CholeskyCorrTransform):
    """The asinh of PyMC's coordinates, in which LKJ(2) has no fourth moment."""

    def forward(self, chol_corr_matrix: Any, *inputs: Any) -> Any:
        return pt.arcsinh(super().forward(chol_corr_matrix, *inputs))

    def backward(self, unconstrained_vector: Any, *inputs: Any) -> Any:
        stretched: Any = pt.sinh(unconstrained_vector)
        return super().backward(stretched, *inputs)

    def log_jac_det(self, unconstrained_vector: Any, *inputs: Any) -> Any:
        stretch = pt.sum(pt.log(pt.cosh(unconstrained_vector)), axis=-1)
        # PyMC's part reads only `self.backward`, which has taken the sinh.
        return super().log_jac_det(unconstrained_vector, *inputs) + stretch


class _ScaledRows(Transform):
    """A packed Cholesky factor, as the log of its diagonal and the asinh of each row over that.

    PyMC leaves the rows unscaled, so that they shrink with an sd, into a funnel.
    """

    name, ndim_supp = "scaled-rows", 1

    def __init__(self, length: int) -> None:
        rows, columns = np.tril_indices(int(np.sqrt(2 * length)))
        self._is_diagonal = rows == columns
        self._diagonals = np.flatnonzero(self._is_diagonal)[rows]

    def forward(self, value: Any, *inputs: Any) -> Any:
        diagonals = value[..., self._diagonals]
        return pt.where(self._is_diagonal, pt.log(diagonals), pt.arcsinh(value / diagonals))

    def backward(self, value: Any, *inputs: Any) -> Any:
        ratios: Any = pt.sinh(value * ~self._is_diagonal)
        return (ratios + self._is_diagonal) * pt.exp(value[..., self._diagonals])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        stretch = pt.log(pt.cosh(value * ~self._is_diagonal))
        return pt.sum(value[..., self._diagonals] + stretch, axis=-1)
