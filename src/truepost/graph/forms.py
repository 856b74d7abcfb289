"""Affine functions of the Gaussian block x, with coefficients that depend on the scalars θ.

Each element of a tensor is written Σⱼ aⱼ cⱼ(θ) xⱼ, where the aⱼ are fixed numbers, cⱼ is a
coefficient, and xⱼ is an element of x or else 1. A *form* is the sparse matrix of the aⱼ, with a
row for each element and a column for each product cⱼxⱼ. A regression on a million rows then has a
fixed matrix and a handful of coefficients, so its rows are compressed once, before θ has a value.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.tensor import elemwise, extra_ops, math, subtensor
from scipy import sparse

from truepost.arrays import Array
from truepost.graph.evaluation import Program
from truepost.graph.expressions import Expression, Translator, core_of, in_order, perform
from truepost.graph.limits import allow_entries
from truepost.graph.rules import is_move, obstacle_in, operands_of, origins

type Form = Any  # a `sparse.csr_array`
type Indices = np.ndarray
# A factor is some elements of an expression. A term multiplies factors element by element, and
# adds the products to these elements of a result. All its indices broadcast together.
type Multiplicand = tuple[Expression, Indices]
type Summand = tuple[Indices, list[Multiplicand]]

_MINUS_ONE = Expression(-1.0), np.array(0)


class Algebra:
    """Builds the forms of expressions that have been proved affine, and lists their columns.

    `block` gives the positions in x of each Gaussian variable, and 1 has the position `size`. The
    first columns are x and 1 themselves. Each later one is an element of a function of θ, or the
    product of two earlier ones. `positions` has the position of each column's xⱼ.
    """

    def __init__(self, block: Mapping[str, Indices]) -> None:
        self.block, self.size = block, sum(map(len, block.values()))
        self.positions = np.arange(self.size + 1)
        self._steps: list[tuple[Expression | Indices, Indices]] = []
        self._forms: dict[Expression, Form] = {}

    def form(self, root: Expression) -> Form:
        """Make an expression's form, with a row for each of its elements."""
        for each in in_order([root], lambda each: each not in self._forms and self._opens(each)):
            operands = operands_of(each).values()
            if is_move(each):
                self._forms[each] = _take(self.stack(map(self.form, operands)), origins(each))
            else:
                terms = [self._product(each.size, *term) for term in _terms(each)]
                self._forms[each] = sum(map(self._widened, terms))
        if root not in self._forms:
            self._forms[root] = self.opaque(root)
        return self._forms[root]

    def opaque(self, expression: Expression) -> Form:
        """Make a form with at most one term in each row, without looking inside the expression."""
        size, values = expression.size, np.ones(expression.size)
        if not expression.depends:
            columns, values = np.full(size, self.size), values * np.ravel(expression.sample)
        elif expression.depends & self.block.keys():
            assert not expression.node, "only what is proved affine may use the block"
            columns = self.block[min(expression.depends)]
        else:
            _, first, which = np.unique(_likeness(expression), True, True)
            columns = self._extend(expression, first, np.full(len(first), self.size))[which]
        return _matrix(values, np.arange(size), columns, (size, len(self.positions)))

    def stack(self, forms: Iterable[Form]) -> Form:
        """Put the rows of these forms one below the other, with all the columns made so far."""
        parts = [sparse.csr_array((0, 0)), *forms]
        return sparse.vstack([self._widened(each) for each in parts], format="csr")

    @cached_property
    def program(self) -> Program:
        """The functions of θ that the coefficients need. Ask only once all forms are made."""
        return Program([source for source, _ in self._steps if isinstance(source, Expression)])

    def coefficients(self, scalars: Mapping[str, Array], count: int) -> Array:
        """Give each column's coefficient at K values of the scalars, as a (K, columns) array."""
        table, start = np.ones((count, len(self.positions))), self.size + 1
        values = iter(self.program(scalars, count))
        for source, chosen in self._steps:
            if isinstance(source, Expression):
                new = next(values).reshape(count, source.size)[:, chosen]
            else:
                new = table[:, source] * table[:, chosen]
            table[:, start : (start := start + len(chosen))] = new
        return table

    def _opens(self, expression: Expression) -> bool:
        """Tell whether to take an operation apart, or else to make its elements coefficients.

        Multiplying out functions of θ alone would save nothing, and could lose digits.
        """
        names = expression.depends.intersection(self.block) or expression.depends
        return bool(expression.node) and not obstacle_in(expression, names)

    def _extend(self, source: Expression | Indices, chosen: Indices, at: Indices) -> Indices:
        """Add columns whose xⱼ are `at` these positions, and give their numbers.

        Their coefficients are the `chosen` elements of an expression, or else the products of those
        of the earlier columns `source` and `chosen`.
        """
        self._steps.append((source, chosen))
        self.positions = np.append(self.positions, at)
        return np.arange(len(self.positions) - len(at), len(self.positions))

    def _widened(self, form: Form) -> Form:
        form.resize(form.shape[0], len(self.positions))
        return form

    def _product(self, size: int, into: Indices, factors: list[Multiplicand]) -> Form:
        """Make the form of one term of a result that has this `size`."""
        # The factor that uses the block, or else one that varies, is multiplied by the others.
        factors.sort(key=lambda x: (not x[0].depends & self.block.keys(), not x[0].depends))
        indices = np.broadcast_arrays(into, *(at for _, at in factors))
        allow_entries(indices[0].size)
        into, rows, *chosen = map(np.ravel, indices)
        form, weights = self.form(factors[0][0]), np.ones(len(into))
        for (factor, _), at in zip(factors[1:], chosen, strict=True):
            if factor.depends:
                form = self._times(_take(form, rows), _take(self.form(factor), at))
                rows = np.arange(len(into))
            else:
                weights *= np.ravel(factor.sample)[at]
        mixing = _matrix(weights, into, rows, (size, form.shape[0]))
        terms = np.diff(form.indptr)[mixing.indices].sum()
        allow_entries(min(terms, size * np.count_nonzero(np.bincount(form.indices))))
        return mixing @ form

    def _times(self, form: Form, multiplier: Form) -> Form:
        """Multiply row by row by a form that does not use the block."""
        by, width = multiplier.tocoo(), len(self.positions)
        terms = _take(form, by.row).tocoo()
        pairs = terms.col.astype(np.int64) * width + by.col[terms.row]
        pairs, which = np.unique(pairs, return_inverse=True)
        own, other = np.divmod(pairs, width)
        columns = self._extend(own, other, self.positions[own])[which]
        shape = form.shape[0], len(self.positions)
        return _matrix(terms.data * by.data[terms.row], by.row[terms.row], columns, shape)


def _terms(expression: Expression) -> list[Summand]:
    """Write an operation that is not a move as a sum of terms."""
    op, result = core_of(expression.node.op), expression.positions
    factors = [(each, each.positions) for each in operands_of(expression).values()]
    first, last = factors[0][0], factors[-1][0]
    match op:
        case scalar.Add():
            return [(result, [each]) for each in factors]
        case scalar.Neg():
            return [(result, [factors[0], _MINUS_ONE])]
        case scalar.Sub():
            return [(result, [factors[0]]), (result, [factors[1], _MINUS_ONE])]
        case scalar.Mul():
            return [(result, factors)]
        case scalar.TrueDiv():
            divisor = pt.tensor(shape=last.shape)
            reciprocal = Translator({divisor: last})(pt.reciprocal(divisor), "a divisor")
            return [(result, [factors[0], (reciprocal, last.positions)])]
        case math.Dot():
            left, right = first.positions[..., None], last.positions[..., None, :, :]
            return [(result[..., None, :], [(first, left), (last, right)])]
        case math.Sum():
            return [(np.expand_dims(result, op.axis or ()), factors)]
        case extra_ops.CumOp():
            lines = np.moveaxis(result, op.axis or 0, -1)
            allow_entries(result.size * lines.shape[-1] // 2)
            later, earlier = np.tril_indices(lines.shape[-1])
            return [(lines[..., later], [(first, lines[..., earlier])])]
    # What is left is an increment. Its indices, applied to the result, say where it adds.
    advanced = isinstance(op, subtensor.AdvancedIncSubtensor)
    select = (subtensor.AdvancedSubtensor if advanced else subtensor.Subtensor)(op.idx_list)
    node = select.make_node(expression.node.inputs[0], *expression.node.inputs[2:])
    (targets,) = perform(node, [result, *(each.sample for each in expression.inputs[2:])])
    return [(result, [factors[0]]), (targets, [factors[1]])]


def _likeness(root: Expression) -> Indices:
    """Number the elements, so that two share a number only if they are always equal.

    So `exp(log_sd[group])` has a coefficient for each group, not for each row.
    """
    known: dict[Expression, Indices] = {}
    for each in in_order([root]):
        labels = each.positions
        if not each.depends and each.size > 1 and isinstance(each.sample, np.ndarray):
            labels = each.sample
        elif is_move(each):
            operands = operands_of(each).values()
            starts = np.cumsum([0, *(x.size for x in operands)])
            parts = [known[x].ravel() + start for x, start in zip(operands, starts, strict=False)]
            labels = np.concatenate(parts)[origins(each)]
        elif each.node and isinstance(each.node.op, elemwise.Elemwise):
            labels = np.zeros(each.shape, dtype=np.int64)
            for operand in each.inputs:
                labels = np.unique(labels * operand.size + known[operand], return_inverse=True)[1]
        known[each] = np.unique(labels, return_inverse=True)[1].reshape(each.shape)
    return known[root].ravel()


def _matrix(values: Array, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Form:
    """Make a sparse matrix. Zeros are left out, since which terms there are decides the levels."""
    matrix = sparse.csr_array((values, (rows, columns)), shape=shape)
    matrix.eliminate_zeros()
    return matrix


def _take(form: Form, rows: Indices) -> Form:
    allow_entries(np.diff(form.indptr)[rows].sum())
    return form[rows]
