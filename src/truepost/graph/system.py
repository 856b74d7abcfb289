"""The model given its scalars s, as one least-squares problem.

Every Gaussian factor, prior or likelihood, is whitened into rows of [A(s) | b(s)], so that

    log p(x, s, data) = rest(s) − ½‖Ax + b‖².

With A = QR, the posterior of x has the covariance R⁻¹R⁻ᵀ, and integrating x out leaves the
smallest ‖Ax + b‖² and det R. A row has one column for all the levels, since it touches at most one
of them, and one for each shared value: see `sparsity`.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from truepost.arrays import EPSILON, Array, blocks
from truepost.graph.distributions import GaussianFactor
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra, Form, Indices, stack
from truepost.graph.levels import Merger, SolvedLevels
from truepost.graph.limits import MOST_SHARED_VALUES, UnsupportedModel, allow_entries, too_dense
from truepost.graph.reading import ModelReading
from truepost.graph.rules import in_words
from truepost.graph.sparsity import LevelLayout, choose_layout, compress

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class RowMaker:
    """A form as a function from (K, C) coefficients to (K, rows, 1 + D + 1) rows [a | B | b]."""

    def __init__(self, form: Form, algebra: Algebra, layout: LevelLayout) -> None:
        self.shape = len(form), layout.width
        self.size, self._count = len(form) * layout.width, algebra.count
        allow_entries(self.size)
        rows, keys, values = form.entries()
        coefficients, positions = np.divmod(keys, algebra.width)
        places = (rows * layout.width + layout.column[positions], coefficients)
        self._terms = sparse.csc_array((values, places), shape=(self.size, algebra.count))

    def __call__(self, coefficients: Array) -> Array:
        flat = self._terms @ coefficients[:, : self._count].T
        return np.ascontiguousarray(flat.T).reshape(len(coefficients), *self.shape)


class System:
    """The least-squares problem of a model whose `block` of variables is Gaussian.

    `block` gives each Gaussian variable's positions in x, and `scalars` the shapes of the others.
    An argument named `scalars` is (K, S): the elements of those others, in order.
    """

    def __init__(self, reading: ModelReading, block: frozenset[str]) -> None:
        self.reading = reading
        self.block: dict[str, Indices] = {}
        self.scalars: dict[str, tuple[int, ...]] = {}
        self.size = 0
        for name, unknown in reading.unknowns.items():
            if name in block:
                self.block[name] = self.size + np.arange(unknown.coordinates.size)
                self.size += unknown.coordinates.size
            else:
                self.scalars[name] = unknown.coordinates.shape

        # Rows have an sd each, but for the `correlated`, whose covariance is factorised at each s.
        algebra = Algebra(self.block)
        self._constant = 0.0
        forms, codes, correlated = [], [], []
        for name, factor in reading.factors:
            self._constant -= factor.residual.size * _LOG_ROOT_TWO_PI
            if not factor.residual.size:
                continue
            if factor.joint and not _has_one_fixed_covariance(factor):
                correlated.append((algebra(factor.residual), factor))
                continue
            make_rows = self._decorrelated if factor.joint else self._independent
            form, sd_codes = make_rows(algebra, name, factor)
            if not np.isfinite(form.matrix.data).all():
                raise UnsupportedModel(
                    f"The data or the mean of {name} include NaN or infinite values."
                )
            forms.append(form)
            codes.append(sd_codes)

        codes = np.concatenate([np.zeros(0, dtype=int), *codes])
        sds, which, self._counts = np.unique(codes, return_inverse=True, return_counts=True)
        self._divisors = sds // 2
        self._signs = np.where(sds % 2, -1.0, 1.0)
        form = stack(forms)
        self.layout = layout = self._layout(form, [form for form, _ in correlated])
        form, self._sd_of_row = compress(form, which, layout)
        self._matrix = RowMaker(form, algebra, layout)
        self._joint = [
            (RowMaker(form, algebra, layout), f.residual.shape) for form, f in correlated
        ]
        without = np.full(sum(len(form) for form, _ in correlated), -1)
        self._level_of_row = np.append(layout.of_rows(form), without)
        self._merger = Merger(self._level_of_row)
        self._covariances = Program([factor.spread for _, factor in correlated])
        self._others = Program([density for _, density in reading.others])
        self._coefficients, width = algebra.evaluator()

        entries = self._matrix.size + sum(matrix.size for matrix, _ in self._joint)
        self.width = entries + width + self._covariances.width + self._others.width
        cubes = sum(each.size * each.shape[-1] for each in self._covariances.roots)
        # This counts the work for one value of the scalars, in units of about a nanosecond.
        self.cost = 15_000 * bool(self.size) + 10 * self.width + 30_000 * len(correlated) + 1
        self.cost += (entries * len(layout.shared) + cubes) / 20
        self.cost += (50 + 10 * layout.width) * int((self._level_of_row >= 0).sum())

    def whitened(self, scalars: Array) -> tuple[Array, Array]:
        """Give the rows [a | B | b], and `rest`, which is −inf where the scalars are impossible."""
        named, count = split(self.scalars, scalars), len(scalars)
        with np.errstate(all="ignore"):
            coefficients = self._coefficients(named, count)
            sds = coefficients[:, self._divisors] * self._signs
            rest = self._constant - np.log(sds) @ self._counts + sum(self._others(named, count))
            rows = self._matrix(coefficients)
            rows /= sds[:, self._sd_of_row, None]
            covariances = self._covariances(named, count)
            for (matrix, shape), covariance in zip(self._joint, covariances, strict=True):
                white, log_det = _decorrelate(matrix(coefficients), covariance, shape)
                rows, rest = np.concatenate([rows, white], axis=1), rest - log_det
            possible = np.isfinite(rest + rows.sum(axis=(1, 2)))
        rows[~possible] = 0
        return rows, np.where(possible, rest, -np.inf)

    def solved(
        self, scalars: Array, extra_width: int = 0
    ) -> Iterator[tuple[slice, SolvedLevels, Array]]:
        """Solve a few values of the scalars at a time. Yield which, their solutions and `rest`."""
        for part in blocks(len(scalars), self.width + extra_width):
            rows, rest = self.whitened(scalars[part])
            yield part, self._merger.solve(rows), rest

    def log_density(self, scalars: Array) -> Array:
        """Evaluate log p(s, data), with the block integrated out."""
        result = np.empty(len(scalars))
        for part, solved, rest in self.solved(scalars):
            with np.errstate(all="ignore"):
                result[part] = rest - solved.squares / 2 - solved.log_det
        return np.where(np.isfinite(result), result + self.size * _LOG_ROOT_TWO_PI, -np.inf)

    def sizes(self, scalars: Array, x: Array) -> Array:
        """Add up the absolute terms in each row of Ax + b, at one value of the scalars."""
        rows, layout = np.abs(self.whitened(scalars[None])[0][0]), self.layout
        own = np.append(x[layout.levels], 0)[self._level_of_row]
        return rows[:, 0] * np.abs(own) + rows[:, 1:] @ np.abs(np.append(x[layout.shared], 1))

    def undetermined(self, scalars: Array) -> list[str] | None:
        """Name the variables along which the density is flat, or give None for an impossible s."""
        (rows,), (rest,) = self.whitened(scalars[None])
        if not self.size or np.isinf(rest):
            return None
        norms = np.linalg.norm(rows[:, 1:-1], axis=0)
        rows[:, 1:-1] /= np.where(norms > 0, norms, 1)
        (heads,), (left,) = self._merger.merge(rows[None])
        square = np.vstack([left[:, :-1], np.zeros((len(norms),) * 2)])
        _, values, directions = np.linalg.svd(np.linalg.qr(square, mode="r"))
        directions = directions[values < 20 * EPSILON * np.sqrt(self._counts.sum() + self.size)]
        flat = np.empty(self.size, dtype=bool)
        flat[self.layout.shared] = (np.abs(directions) > 1e-6).any(axis=0)
        follows = (np.abs(directions @ heads[:, 1:-1].T) > 1e-6).any(axis=0)
        flat[self.layout.levels] = follows | (heads[:, 0] == 0)
        return [name for name, positions in self.block.items() if flat[positions].any()]

    def _layout(self, independent: Form, correlated: list[Form]) -> LevelLayout:
        """Choose the levels. A value that a constraint or a covariance ties to others is none."""
        eligible = np.ones(self.size + 1, dtype=bool)
        for name, positions in self.block.items():
            eligible[positions] = not self.reading.unknowns[name].is_tied
        for form in correlated:
            eligible[form.keys % len(eligible)] = False
        layout = choose_layout(independent, eligible[:-1])
        if len(layout.shared) > MOST_SHARED_VALUES:
            names = [name for name, at in self.block.items() if (layout.level[at] < 0).any()]
            raise too_dense(f"{len(layout.shared):,} values of {in_words(names)} are tied together")
        return layout

    def _independent(
        self, algebra: Algebra, name: str, factor: GaussianFactor[Expression]
    ) -> tuple[Form, Indices]:
        """Divide each row by the fixed part of its sd, and give a code for the part that varies.

        The code is twice the number of that coefficient, plus 1 if the sd is its negative.
        """
        sd = algebra(factor.spread)
        if (np.diff(sd.matrix.indptr) != 1).any():
            sd = algebra.as_coefficients(factor.spread)
        rows, keys, multiples = sd.entries()
        fixed = keys // algebra.width == 0
        if len(rows) < len(sd) or not np.isfinite(multiples).all() or (multiples[fixed] <= 0).any():
            raise UnsupportedModel(f"The sd of {name} must be positive and finite everywhere.")
        self._constant -= np.log(np.abs(multiples)).sum()
        form = algebra(factor.residual).mix(len(rows), rows, rows, 1 / np.abs(multiples))
        return form, 2 * (keys // algebra.width) + (multiples < 0)

    def _decorrelated(
        self, algebra: Algebra, name: str, factor: GaussianFactor[Expression]
    ) -> tuple[Form, Indices]:
        """Whiten rows by their fixed covariance. Each then has the sd 1, whose code is 0."""
        length, size = factor.residual.shape[-1], factor.residual.size
        try:
            root = np.linalg.cholesky(factor.spread.sample.reshape(length, length).astype(float))
        except np.linalg.LinAlgError:
            raise UnsupportedModel(f"The covariance of {name} is not positive definite.") from None
        self._constant -= size // length * np.log(np.diag(root)).sum()
        inverse = linalg.solve_triangular(root, np.eye(length), lower=True)
        each = sparse.coo_array(sparse.kron(sparse.eye_array(size // length), inverse))
        form = algebra(factor.residual).mix(size, each.row, each.col, each.data)
        return form, np.zeros(size, dtype=int)


def _has_one_fixed_covariance(factor: GaussianFactor[Expression]) -> bool:
    """Tell whether a covariance is the same at every s, and for every vector of the residual."""
    return not factor.spread.depends and factor.spread.size == factor.residual.shape[-1] ** 2


def _decorrelate(rows: Array, covariances: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Whiten (K, size, width) rows of a residual of this shape. NaN marks a bad covariance."""
    white, log_det = np.full_like(rows, np.nan), np.full(len(rows), np.nan)
    for k, covariance in enumerate(covariances):
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            continue
        vectors = rows[k].reshape(*shape, -1)
        if root.size == shape[-1] ** 2:  # One solve serves every vector.
            columns = np.moveaxis(vectors, -2, 0).reshape(shape[-1], -1)
            solved = linalg.solve_triangular(
                root.reshape(shape[-1], -1), columns, lower=True, check_finite=False
            )
        else:
            solved = np.linalg.solve(root, vectors)
        white[k] = solved.reshape(white[k].shape)
        log_det[k] = np.broadcast_to(np.log(np.diagonal(root, 0, -2, -1)), shape).sum()
    return white, log_det
