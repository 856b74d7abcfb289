"""The model given its scalars θ, as one least-squares problem.

Every Gaussian factor, prior or likelihood, is whitened into rows of [A(θ) | b(θ)], so that

    log p(x, θ, data) = rest(θ) − ½‖Ax + b‖².

With A = QR, the posterior of x has the covariance R⁻¹R⁻ᵀ, and integrating x out leaves the
smallest ‖Ax + b‖² and det R. A row has one column for all the levels, since it touches at most one
of them, and one for each shared value: see `levels`.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from scipy import linalg, sparse

from truepost.arrays import Array, blocks, summing
from truepost.graph.block import GaussianBlock
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra, Form, Indices
from truepost.graph.least_squares import Solved, solve
from truepost.graph.levels import Merger, choose_levels, compress, level_of_rows
from truepost.graph.limits import MOST_SHARED_VALUES, UnsupportedModel, allow_entries, too_dense
from truepost.graph.reading import ModelGraph
from truepost.posterior.gaussians import Gaussians, Piece
from truepost.wording import listed

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class System:
    """The least-squares problem of a model's Gaussian block, which may be empty.

    `block` gives each Gaussian variable's positions in x, and `scalars` the shapes of the others,
    whose elements are the columns of a (K, S) `theta`. `levels` and `shared` are positions in x.
    For each position, and then for the constant 1, `level` is its level or −1, and `column` is its
    place in a row [a | B | b]. `rows` counts the rows as they were before they were compressed.
    """

    def __init__(self, graph: ModelGraph, block: GaussianBlock) -> None:
        self.graph, self.translate = graph, block.translate
        self.scalars = {name: x for name, x in graph.shapes.items() if name not in block.names}
        sizes = {name: (size,) for name, size in graph.sizes.items() if name in block.names}
        self.size = sum(graph.sizes[name] for name in sizes)
        self.block: dict[str, Indices] = split(sizes, np.arange(self.size))
        self._algebra = algebra = Algebra(self.block)

        # Each row has an sd, but for the correlated, whose covariance is factorised at each θ.
        factors = [(name, factor) for name, factor in block.factors if factor.residual.size]
        self._correlated = [factor for _, factor in factors if factor.joint]
        independent = [(name, factor) for name, factor in factors if not factor.joint]
        sds = algebra.stack(_sds(algebra, name, factor.spread) for name, factor in independent)
        form = algebra.stack(_residuals(algebra, name, x.residual) for name, x in factors)
        is_joint = np.repeat([x.joint for _, x in factors], [x.residual.size for _, x in factors])
        form, joint = form[is_joint == 0], form[is_joint == 1]
        self.rows = len(is_joint)
        self._constant = -self.rows * _LOG_ROOT_TWO_PI - np.log(sds.data).sum()
        self._sds, which, self._counts = np.unique(
            sds.indices, return_inverse=True, return_counts=True
        )

        # The fixed part of each sd divides its row now, so that rows that vary alike compress.
        self._lay_out(form, joint)
        level_of_column = self.level[algebra.positions]
        form = sparse.diags_array(1 / sds.data, format="csr") @ form
        form, self._sd_of_row = compress(form, which, level_of_column)
        form = algebra.stack([form, joint])
        entries = form.shape[0] * (len(self.shared) + 2)
        allow_entries(entries)
        self._make_rows = _RowMaker(form, algebra, self.column)
        self.merger = Merger(level_of_rows(form, level_of_column))
        self._covariances = Program([factor.spread for factor in self._correlated])
        self._others = Program(block.others)

        # At one θ it holds `width` numbers, and takes about `cost` nanoseconds. Nothing is timed.
        self._width = entries + self._make_rows.width + self._covariances.width + self._others.width
        cubes = sum(each.size * each.shape[-1] for each in self._covariances.roots)
        self.cost = 15_000 * bool(self.size) + 10 * self._width + 30_000 * len(self._correlated)
        self.cost += (entries * len(self.shared) + cubes) / 20
        self.cost += (70 + 10 * len(self.shared)) * int((self.merger.labels >= 0).sum())

    @np.errstate(all="ignore")
    def whitened(self, theta: Array) -> tuple[Array, Array]:
        """Give the rows [a | B | b], and `rest`, which is −inf where θ is impossible."""
        named, count = split(self.scalars, theta), len(theta)
        coefficients = self._algebra.coefficients(named, count)
        sds, rows = coefficients[:, self._sds], self._make_rows(coefficients)
        rest = self._constant - np.log(sds) @ self._counts + sum(self._others(named, count))
        rows[:, : (end := len(self._sd_of_row))] /= sds[:, self._sd_of_row, None]
        for factor, each in zip(self._correlated, self._covariances(named, count), strict=True):
            own = rows[:, end : (end := end + factor.residual.size)]
            rest -= _decorrelate(own, each, factor.residual.shape)
        possible = np.isfinite(rest + rows.sum(axis=(1, 2)))
        rows[~possible] = 0
        return rows, np.where(possible, rest, -np.inf)

    def solved(self, theta: Array, width: int = 0) -> Iterator[tuple[slice, Array, Solved, Array]]:
        """Solve a few values of θ at a time, leaving room for `width` more numbers at each.

        It yields which those are, each level's row, the solution for the shared values, and `rest`.
        """
        for part in blocks(len(theta), self._width + width):
            rows, rest = self.whitened(theta[part])
            heads, left = self.merger.merge(rows)
            yield part, heads, solve(left), rest

    @np.errstate(all="ignore")
    def log_density(self, theta: Array) -> Array:
        """Evaluate log p(θ, data), with the block integrated out."""
        result = np.empty(len(theta))
        for part, heads, shared, rest in self.solved(theta):
            log_det = shared.log_det + np.log(np.abs(heads[..., 0])).sum(axis=1)
            result[part] = rest - shared.squares / 2 - log_det
        return np.where(np.isfinite(result), result + self.size * _LOG_ROOT_TWO_PI, -np.inf)

    def owners(self, positions: Indices) -> list[str]:
        """Name the variables that have any of these positions in x."""
        return [name for name, own in self.block.items() if np.isin(own, positions).any()]

    def _lay_out(self, independent: Form, correlated: Form) -> None:
        """Choose the levels. A value that a constraint or a covariance ties to others is none."""
        positions, eligible = self._algebra.positions, np.ones(self.size + 1, dtype=bool)
        for name, own in self.block.items():
            eligible[own] = self.graph.free_shapes[name] == self.graph.shapes[name]
        eligible[positions[correlated.indices]] = False
        self.levels = choose_levels(independent, positions, eligible[:-1])
        self.shared = np.setdiff1d(np.arange(self.size), self.levels)
        if len(self.shared) > MOST_SHARED_VALUES:
            names = listed(self.owners(self.shared))
            raise too_dense(f"{len(self.shared):,} values of {names} are tied together")
        self.level, self.column = np.full(self.size + 1, -1), np.zeros(self.size + 1, dtype=int)
        self.level[self.levels] = np.arange(len(self.levels))
        self.column[np.append(self.shared, self.size)] = 1 + np.arange(len(self.shared) + 1)


class Reported:
    """The Gaussians of some values T(θ)·x + t(θ), given θ."""

    def __init__(self, system: System, values: Iterable[Expression]) -> None:
        self._system, self._algebra = system, Algebra(system.block)
        form = self._algebra.stack(map(self._algebra.form, values))
        self._size, terms, count = form.shape[0], form.tocoo(), max(len(system.levels), 1)
        # A value may have several levels, so T has an entry for each value and each level in it.
        levels = system.level[self._algebra.positions[terms.col]]
        own = levels >= 0
        pairs = terms.row[own].astype(np.int64) * count + levels[own]
        pairs, entry = np.unique(pairs, return_inverse=True)
        self._rows, self._levels = np.divmod(pairs, count)
        shape = len(pairs), form.shape[1]
        self._entries = sparse.csr_array((terms.data[own], (entry, terms.col[own])), shape=shape)
        # Many values are simply shared elements of x, which need no multiplication.
        alone = np.diff(form.indptr)[terms.row] == 1
        plain = alone & ~own & (terms.col < system.size) & (terms.data == 1)
        self._plain, self._places = terms.row[plain], system.column[terms.col[plain]] - 1
        self._mapped = np.setdiff1d(np.arange(self._size), self._plain)
        self._dense = _RowMaker(form[self._mapped], self._algebra, system.column)

    def given(self, theta: Array) -> Gaussians:
        """Give the Gaussians at (K, S) values of θ. They are solved only when they are needed."""
        shared, source = len(self._system.shared), partial(self._pieces, theta)
        return Gaussians(len(theta), self._size, shared, source, self._rows, self._levels)

    def _pieces(self, theta: Array, chosen: np.ndarray) -> Iterator[Piece]:
        """Solve at the `chosen` values of θ, a few at a time, and map x to the values.

        Each array of maps has a last axis for [η, 1], where η are the shared values' normals.
        """
        system, theta, by_row = self._system, theta[chosen], summing(self._rows, self._size)
        width = self._dense.width + (2 * self._size + len(self._rows)) * (len(system.shared) + 2)
        for part, heads, solved, _ in system.solved(theta, width):
            with np.errstate(all="ignore"):
                named, shared = split(system.scalars, theta[part]), solved.gaussians()
                coefficients = self._algebra.coefficients(named, len(heads))
                values = np.empty((len(heads), self._size, shared.shape[-1]))
                values[:, self._plain] = shared[:, self._places]
                values[:, self._mapped] = _of_shared(self._dense(coefficients), shared)
                # A level's row says that a·u + B·v + b is a standard normal.
                entries = coefficients @ self._entries.T / heads[:, self._levels, 0]
                levels = _of_shared(heads, shared)
                for k in range(len(heads) if len(self._rows) else 0):
                    values[k] -= by_row @ (entries[k, :, None] * levels[k, self._levels])
            entries *= np.sign(heads[:, self._levels, 0])
            yield Piece(values[..., -1], values[..., :-1], entries)


def _of_shared(rows: Array, shared: Array) -> Array:
    """Give B·v + b, for rows [a | B | b], as maps from [η, 1]. `shared` has those maps for v."""
    maps = rows[..., 1:-1] @ shared
    maps[..., -1] += rows[..., -1]
    return maps


class _RowMaker:
    """A form as a function from (K, columns) coefficients to (K, rows, 1 + D + 1) rows [a | B | b].

    At one θ, the coefficients take `width` numbers to work out.
    """

    def __init__(self, form: Form, algebra: Algebra, column: Indices) -> None:
        (rows, columns), length, terms = form.shape, int(column[-1]) + 1, form.tocoo()
        self._shape, self.width = (rows, length), columns + algebra.program.width
        places = terms.row.astype(np.int64) * length + column[algebra.positions[terms.col]]
        self._terms = sparse.csc_array((terms.data, (places, terms.col)), (rows * length, columns))

    def __call__(self, coefficients: Array) -> Array:
        flat = self._terms @ coefficients.T
        return np.ascontiguousarray(flat.T).reshape(len(coefficients), *self._shape)


def _sds(algebra: Algebra, name: str, sds: Expression) -> Form:
    """Write each sd as a fixed, positive multiple of one column's coefficient."""
    for write in (algebra.form, algebra.opaque):
        form = write(sds)
        if (np.diff(form.indptr) == 1).all() and ((form.data > 0) & (form.data < np.inf)).all():
            return form
    raise UnsupportedModel(
        f"The sd of {name} must be positive and finite, or its covariance positive definite."
    )


def _residuals(algebra: Algebra, name: str, residuals: Expression) -> Form:
    if not np.isfinite((form := algebra.form(residuals)).data).all():
        raise UnsupportedModel(f"The data or the mean of {name} include NaN or infinite values.")
    return form


def _decorrelate(rows: Array, covariances: Array, shape: tuple[int, ...]) -> Array:
    """Whiten, in place, the (K, size, width) rows of a residual of this shape.

    It gives the log determinants of the covariances' roots, which are NaN where there is no root.
    """
    log_det = np.full(len(rows), np.nan)
    for k, covariance in enumerate(covariances):
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            continue
        vectors = rows[k].reshape(*shape, -1)
        if root.size == shape[-1] ** 2:  # One solve serves every vector, in any order of the rows.
            columns = np.moveaxis(vectors, -2, 0).reshape(shape[-1], -1)
            square = root.reshape(shape[-1], -1)
            white = linalg.solve_triangular(square, columns, lower=True, check_finite=False)
        else:
            white = np.linalg.solve(root, vectors)
        rows[k] = white.reshape(rows[k].shape)
        log_det[k] = np.broadcast_to(np.log(np.diagonal(root, 0, -2, -1)), shape).sum()
    return log_det
