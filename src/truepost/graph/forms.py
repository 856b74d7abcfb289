"""Affine functions of the Gaussian block x, with coefficients that depend on the scalars s.

Each element of a tensor is written Σⱼ aⱼ cⱼ(s) xⱼ, where the aⱼ are fixed numbers, each cⱼ is one
of a list of coefficient functions, and one more x, the last, is always 1. A regression on a
million rows then has a fixed matrix and a handful of coefficients, so its rows can be compressed
once, before any scalar is given a value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from truepost.arrays import Array
from truepost.graph.evaluation import Program
from truepost.graph.expressions import Expression, in_order, perform
from truepost.graph.limits import allow_entries
from truepost.graph.rules import AffineRule, Operation, origins, rule_of

type Indices = np.ndarray


@dataclass(frozen=True, eq=False)
class Form:
    """A sparse matrix with a row for each element, and a column for each product cⱼxⱼ.

    `keys` names the columns, in order: coefficient · (M + 1) + position in x.
    """

    matrix: Any
    keys: Indices

    @classmethod
    def of(cls, size: int, rows: Indices, keys: Indices, values: Array) -> "Form":
        """Make a form of `size` rows from the row, key and value of each term."""
        keys, columns = np.unique(keys, return_inverse=True)
        return cls(sparse.csr_array((values, (rows, columns)), shape=(size, len(keys))), keys)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def entries(self) -> tuple[Indices, Indices, Array]:
        """Give the row, key and value of each term."""
        table = self.matrix.tocoo()
        return table.row.astype(np.int64), self.keys[table.col], table.data

    def take(self, rows: Indices) -> "Form":
        """Make a form of these rows, which may repeat."""
        allow_entries(int(np.diff(self.matrix.indptr)[rows].sum()))
        return _trimmed(self.matrix[rows], self.keys)

    def mix(self, size: int, into: Indices, rows: Indices, weights: Any = 1.0) -> "Form":
        """Add each of `rows`, times its weight, into a row of a new form."""
        weights = np.broadcast_to(np.asarray(weights, dtype=float), rows.shape)
        mixing = sparse.csr_array((weights, (into, rows)), shape=(size, len(self)))
        mixing.eliminate_zeros()
        terms = int(np.diff(self.matrix.indptr)[mixing.indices].sum())
        allow_entries(min(terms, size * len(self.keys)))
        return _trimmed(mixing @ self.matrix, self.keys)


def stack(forms: Sequence[Form]) -> Form:
    """Put the rows of these forms one below the other."""
    if not forms:
        return Form(sparse.csr_array((0, 0)), np.zeros(0, dtype=np.int64))
    keys = np.unique(np.concatenate([form.keys for form in forms]))
    parts = []
    for form in forms:
        old = form.matrix
        columns = np.searchsorted(keys, form.keys)[old.indices]
        parts.append(sparse.csr_array((old.data, columns, old.indptr), (len(form), len(keys))))
    return Form(sparse.vstack(parts, format="csr"), keys)


def _trimmed(matrix: Any, keys: Indices) -> Form:
    used = np.bincount(matrix.indices, minlength=len(keys)) > 0
    return Form(matrix, keys) if used.all() else Form(matrix[:, np.flatnonzero(used)], keys[used])


class Algebra:
    """Builds the forms of expressions that have been proved affine, and lists their coefficients.

    Coefficient 0 is 1. Each other is an element of a function of the scalars, or a product of two
    earlier ones. `block` gives the positions in x of each Gaussian variable.
    """

    def __init__(self, block: Mapping[str, Indices]) -> None:
        self.block = block
        self.width = 1 + sum(positions.size for positions in block.values())
        self.count = 1
        self._steps: list[tuple[Expression | Indices, Indices]] = []
        self._forms: dict[Expression, Form] = {}
        self._likeness: dict[Expression, Indices] = {}

    def __call__(self, root: Expression) -> Form:
        opaque = {each for each in in_order([root], self._forms) if not self._rule(each)}
        for each in in_order([root], opaque | self._forms.keys()):
            self._forms[each] = self._build(each)
        if root not in self._forms:
            self._forms[root] = self.as_coefficients(root)
        return self._forms[root]

    def as_coefficients(self, expression: Expression) -> Form:
        """Make a form with at most one term in each element, without looking inside."""
        size, one = expression.size, self.width - 1
        if not expression.depends:
            values = np.ravel(expression.sample).astype(float)
            rows = np.flatnonzero(values)
            return Form.of(size, rows, np.full(len(rows), one), values[rows])
        if expression.depends & self.block.keys():
            assert expression.node is None, "only what is proved affine may use the block"
            keys = self.block[next(iter(expression.depends))]
        else:
            _, first, which = np.unique(self._alike(expression), True, True)
            keys = self._extend(expression, first)[which] * self.width + one
        return Form.of(size, np.arange(size), keys, np.ones(size))

    def evaluator(self) -> tuple[Callable[[Mapping[str, Array], int], Array], int]:
        """Give a function from K values of the scalars to (K, count) coefficients, and its cost."""
        steps, total = list(self._steps), self.count
        program = Program([source for source, _ in steps if isinstance(source, Expression)])

        def coefficients(scalars: Mapping[str, Array], count: int) -> Array:
            table, start = np.ones((count, total)), 1
            values = iter(program(scalars, count))
            for source, chosen in steps:
                if isinstance(source, Expression):
                    new = next(values).reshape(count, source.size)[:, chosen]
                else:
                    new = table[:, source] * table[:, chosen]
                table[:, start : start + len(chosen)] = new
                start += len(chosen)
            return table

        return coefficients, total + program.width

    def _extend(self, source: Expression | Indices, chosen: Indices) -> Indices:
        """Add coefficients, and give their numbers.

        They are the `chosen` elements of an expression, or else the products of the earlier
        coefficients `source` and `chosen`.
        """
        self._steps.append((source, chosen))
        self.count += len(chosen)
        return np.arange(self.count - len(chosen), self.count)

    def _rule(self, expression: Expression) -> AffineRule | None:
        """Give the rule by which to take it apart, or None if its elements are coefficients."""
        rule = rule_of(expression)
        if rule is None or expression.depends & self.block.keys():
            return rule
        varying = [bool(each.depends) for each in expression.inputs]
        # Multiplying out functions of the scalars would save nothing, and could lose digits.
        product = rule.kind in (Operation.MULTIPLY, Operation.DOT) and sum(varying) > 1
        return None if product or (rule.kind is Operation.DIVIDE and varying[1]) else rule

    def _build(self, expression: Expression) -> Form:
        """Make the form of one operation from the forms of its operands."""
        rule: Any = self._rule(expression)
        op, size = expression.op, expression.size
        operands = [expression.inputs[i] for i in rule.operands]
        every, first = np.arange(size), operands[0]
        match rule.kind:
            case Operation.MOVE:
                return stack([self(each) for each in operands]).take(origins(expression, rule))
            case Operation.ADD | Operation.SUBTRACT | Operation.NEGATE:
                signs = {Operation.SUBTRACT: [1, -1], Operation.NEGATE: [-1]}.get(rule.kind)
                spread = [self(each).take(_spread(each, expression.shape)) for each in operands]
                into, weights = np.tile(every, len(spread)), np.repeat(signs, size) if signs else 1
                return stack(spread).mix(size, into, np.arange(len(into)), weights)
            case Operation.SUM:
                axes = range(len(first.shape)) if op.axis is None else op.axis
                into = np.expand_dims(every.reshape(expression.shape), tuple(axes))
                into = np.broadcast_to(into, first.shape).ravel()
                return self(first).mix(size, into, np.arange(first.size))
            case Operation.ACCUMULATE:
                lines = np.moveaxis(every.reshape(expression.shape), op.axis or 0, -1)
                allow_entries(size * lines.shape[-1] // 2)
                later, earlier = np.tril_indices(lines.shape[-1])
                return self(first).mix(size, lines[..., later].ravel(), lines[..., earlier].ravel())
            case Operation.INCREMENT:
                targets = _targets(expression)
                into = np.concatenate([every, targets.ravel()])
                rows = np.concatenate([every, size + _spread(operands[1], targets.shape)])
                return stack([self(each) for each in operands]).mix(size, into, rows)
            case Operation.DOT:
                allow_entries(size * first.shape[-1])
                full = (*expression.shape[:-1], first.shape[-1], expression.shape[-1])
                into = np.broadcast_to(every.reshape(expression.shape)[..., None, :], full)
                left = np.broadcast_to(_numbered(first)[..., None], full)
                right = np.broadcast_to(_numbered(operands[1])[..., None, :, :], full)
                return self._product(size, into.ravel(), operands, [left.ravel(), right.ravel()])
            case _:
                if rule.kind is Operation.DIVIDE:
                    operands[1] = _reciprocal(operands[1])
                rows = [_spread(each, expression.shape) for each in operands]
                return self._product(size, every, operands, rows)

    def _product(
        self, size: int, into: Indices, factors: list[Expression], rows: list[Indices]
    ) -> Form:
        """Multiply the factors' elements at `rows`, and add each product to its row in `into`."""
        weights, varying = np.ones(len(into)), []
        for factor, chosen in zip(factors, rows, strict=True):
            if factor.depends:
                varying.append((factor, chosen))
            else:
                weights = weights * np.ravel(factor.sample)[chosen]
        if len(varying) == 1:
            return self(varying[0][0]).mix(size, into, varying[0][1], weights)
        varying.sort(key=lambda pair: not pair[0].depends & self.block.keys())
        product = reduce(self._times, [self(factor).take(chosen) for factor, chosen in varying])
        return product.mix(size, into, np.arange(len(into)), weights)

    def _times(self, form: Form, multiplier: Form) -> Form:
        """Multiply element by element by a form that does not use the block."""
        rows, multiplier_keys, multiplier_values = multiplier.entries()
        term, keys, values = form.take(rows).entries()
        pairs = keys // self.width * self.count + multiplier_keys[term] // self.width
        pairs, which = np.unique(pairs, return_inverse=True)
        coefficients = self._extend(*np.divmod(pairs, self.count))[which]
        keys = coefficients * self.width + keys % self.width
        return Form.of(len(form), rows[term], keys, values * multiplier_values[term])

    def _alike(self, root: Expression) -> Indices:
        """Number the elements, so that two share a number only if they are always equal.

        So `exp(log_sd[group])` has a coefficient for each group, not for each row.
        """
        known = self._likeness
        for each in in_order([root], known):
            rule, labels = rule_of(each), np.arange(each.size)
            if not each.depends:
                if each.size > 1 and isinstance(each.sample, np.ndarray):
                    labels = np.unique(each.sample.ravel(), return_inverse=True)[1]
            elif rule and rule.kind is Operation.MOVE:
                parts = [known[each.inputs[i]] for i in rule.operands]
                starts = np.cumsum([0, *map(len, parts)])[:-1]
                labels = np.concatenate([p + s for p, s in zip(parts, starts, strict=True)])
                labels = np.unique(labels[origins(each, rule)], return_inverse=True)[1]
            elif isinstance(each.op, Elemwise):
                labels = np.zeros(each.size, dtype=np.int64)
                for operand in each.inputs:
                    pairs = labels * operand.size + known[operand][_spread(operand, each.shape)]
                    labels = np.unique(pairs, return_inverse=True)[1]
            known[each] = labels
        return known[root]


def _numbered(expression: Expression) -> Indices:
    return np.arange(expression.size).reshape(expression.shape)


def _spread(expression: Expression, shape: tuple[int, ...]) -> Indices:
    """List, for each element of `shape`, the element of the expression that broadcasts to it."""
    return np.broadcast_to(_numbered(expression), shape).ravel()


def _targets(expression: Expression) -> Indices:
    """Find the elements that an increment adds to."""
    node: Any = expression.node
    advanced = isinstance(node.op, subtensor.AdvancedIncSubtensor)
    select = (subtensor.AdvancedSubtensor if advanced else subtensor.Subtensor)(node.op.idx_list)
    indices = [each.sample for each in expression.inputs[2:]]
    selection = select.make_node(node.inputs[0], *node.inputs[2:])
    return np.asarray(perform(selection, [_numbered(expression), *indices])[0])


def _reciprocal(expression: Expression) -> Expression:
    reciprocal: Any = pt.reciprocal(pt.tensor(dtype="float64", shape=expression.shape))
    node = reciprocal.owner
    sample = perform(node, [expression.sample])[0]
    if not expression.depends:
        return Expression(sample)
    return Expression(sample, expression.depends, node, (expression,))
