"""The columns on which the default priors are put, so that no prior depends on spelling.

A design's columns depend on each category's reference level and, in a product, on each factor's
origin. Orthonormal sum-to-zero contrasts and products of centred columns span the same space, and
a new spelling only rotates them within a term (Rouder, Morey, Speckman and Province, 2012).
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from truepost.arrays import Array
from truepost.features.categories import Levels
from truepost.features.interface import TermBasis
from truepost.features.layout import Block
from truepost.spec import Factor

# The column of each factor, by label, that a design column multiplies. A reference level is left
# out, because its place goes to the sum over all the levels.
type _Product = frozenset[tuple[str, int]]


def describe(
    blocks: Sequence[Block], states: Mapping[str, TermBasis]
) -> tuple[tuple[Factor, ...], tuple[int, ...]] | None:
    """Find the factors to recode and the new columns' scale groups, or None if there are none."""
    has_intercept = any(not block.term for block in blocks)
    levels = {k: len(state.values) for k, state in states.items() if isinstance(state, Levels)}
    terms = [[factor.label for factor in block.factors] for block in blocks]
    multiplied = {label for term in terms if len(term) > 1 for label in term}
    categories = {label for term in terms for label in term if label in levels}
    # Once centred, the one indicator of two levels is their contrast.
    if not multiplied and all(has_intercept and levels[label] == 2 for label in categories):
        return None

    owner = {each: k for k, block in enumerate(blocks) for each in _products(block, states)}
    position = {product: j for j, product in enumerate(owner)}
    by_margin: dict[str, dict[_Product, list[int]]] = defaultdict(lambda: defaultdict(list))
    for product, j in position.items():
        for label, k in sorted(product):
            by_margin[label][product - {(label, k)}].append(j)

    factors, block_of = [], list(owner.values())
    for label, columns in by_margin.items():
        if not columns.keys() <= position.keys():
            continue  # Without all its margins, the factor's origin is part of the model.
        own = columns.get(frozenset()) if has_intercept and label in multiplied else None
        in_full = [owner[margin] == block_of[row[0]] for margin, row in columns.items()]
        if own or label in categories or any(in_full):
            factors.append(
                Factor(
                    columns=np.array(list(columns.values())),
                    margins=np.array([position[margin] for margin in columns]),
                    in_full=np.array(in_full),
                    centred_by=tuple(own or ()),
                    is_category=label in categories,
                )
            )

    def group(product: _Product) -> object:
        local = any(label in states and states[label].is_local for label, _ in product)
        return frozenset((label, -1 if local or label in categories else k) for label, k in product)

    ids: dict[object, int] = {}
    groups = tuple(ids.setdefault(group(product), len(ids)) for product in position)
    return (tuple(factors), groups) if factors else None


def recoding(factors: Sequence[Factor], means: Array) -> Array:
    """From Φ's column means, build the B for which ΦB holds contrasts and centred products."""
    matrix = np.eye(len(means))
    for factor in factors:
        full = factor.in_full
        matrix[:, factor.margins[full]] += matrix[:, factor.columns[full]].sum(axis=-1)
    means = means @ matrix
    for factor in factors:
        count = factor.columns.shape[1] + 1
        origin = means[[*factor.centred_by]] if factor.centred_by else factor.is_category / count
        columns = matrix[:, factor.columns] - matrix[:, factor.margins, None] * origin
        if factor.is_category:
            # Differences from one level have the covariance I + 11ᵀ, and this is its square root.
            columns += columns.sum(axis=-1, keepdims=True) / (1 + np.sqrt(count))
        matrix[:, factor.columns] = columns
    return matrix


def _products(block: Block, states: Mapping[str, TermBasis]) -> list[_Product]:
    choices = []
    for factor, kept in reversed([*block.factors.items()]):
        label = factor.label
        reference = states[label].redundant if label in states else None
        choices.append([None if k == reference else (label, k) for k in kept])
    return [frozenset(filter(None, choice)) for choice in itertools.product(*choices)]
