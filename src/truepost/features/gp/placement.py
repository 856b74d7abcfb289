"""From rows to each gp term's kernel, length scales and centres, in the inputs' own units.

The `search` chooses the kernels. Each term then takes rows as its centres, until the variance that
they cannot express, summed over all the rows, is less than one row's noise.
"""

from collections.abc import Sequence

import numpy as np

from truepost.arrays import Array
from truepost.features.categories import Levels
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis, choose_centres, gp, require_within_reach
from truepost.features.gp.sample import Rest, search_rows, shuffled_without_copies
from truepost.features.gp.search import Search
from truepost.features.gp.stationary import Kernel
from truepost.features.limits import MAX_COLUMNS, MAX_CURVES, require_width
from truepost.features.nodes import ColumnNode, Node, Placed, about, columns_of
from truepost.features.rows import require_moderate

# However weak the signal seems, the centres express all but this share of the prior variance.
_LOOSEST_TOLERANCE = 1e-3
# In columns. Copies then make up at most a fifth of the degrees of freedom that are left for σ.
_COST_OF_A_COPY = 4


def place_gp_terms(calls: Sequence[Placed], rest: Rest) -> dict[str, KernelBasis]:
    """Choose the kernels and centres of all the gp terms, given the `rest` of the model."""
    if rest.se and not rest.noise_features:  # Known standard errors are then all of the noise.
        rest = rest._replace(noise_sd=0.0)
    part = rest.features.evaluator(rest.frame, columns_of(calls))
    terms = [_KernelTerm(call, part) for call in calls]
    wishes, width = [term.wish for term in terms], len(rest.features.names)
    sample = search_rows(rest, [term.points for term in terms])
    require_width(width + sum(term.fewest(len(sample.weights)) for term in terms), "The formula")
    distinct = shuffled_without_copies(sample)

    if all(setting is not None for wish in wishes for setting in wish):
        kernels = [Kernel(str(wish.kernel), np.asarray(wish.length_scales)) for wish in wishes]
        tolerances = np.zeros(len(terms))
    else:
        search = Search(distinct, wishes, rest)
        rows, (kernels, scales, _) = search.rows, search.run()
        # Of several responses, the one with the least noise beside the term's variance counts.
        precisions = 1 / (rows.known_variances + rows.learned_variances(scales))
        noise = distinct.weights.sum() / rest.weights.sum() / precisions.sum(axis=0)
        ratios = noise[:, None] / np.exp(2 * scales[:, : len(terms)])
        tolerances = np.minimum(ratios.min(axis=0), _LOOSEST_TOLERANCE)

    room, count = MAX_COLUMNS - width, len(distinct.weights)
    if (copies := len(sample.weights) - count) and rest.noise_sd is None:
        # With a column for each distinct row the fit could be perfect, and copies would then pass
        # for proof that there is no noise. So each copy costs columns, down to half of them.
        room = min(room, max(count - _COST_OF_A_COPY * copies, count // 2) - width)
    bases, is_whole = {}, len(sample.weights) == len(rest.frame)
    for k in sorted(range(len(terms)), key=lambda k: terms[k].turn):
        term, share = terms[k], room // (len(terms) - len(bases))
        centres = term.centres(kernels[k], distinct.curves[k], share, tolerances[k], is_whole)
        bases[term.call.label], room = term.basis(kernels[k], centres), room - len(centres)
    return bases


class _KernelTerm:
    """One gp term on a table. Its `points` are its inputs less their `origins`, and then a code.

    The code tells which of its `curves` a row is on. Without `by` there is one, with the code 0.
    """

    def __init__(self, call: Placed, part: Evaluator) -> None:
        table, inputs = part.table, call.inputs
        with about(call.label):
            self.call, self.wish = call, gp(*inputs, **call.options)
            self.curves = _count_levels(call.by.arguments[0], part) if call.by else 1
            for name in (node.name for node in inputs if isinstance(node, ColumnNode)):
                if table.kind(name) not in ("numbers", "dates"):
                    raise ValueError(
                        f"{name} holds {table.describe(name)}, but a distance needs numbers or "
                        f"dates; for a curve for each level write by={name}, and for a shift of "
                        f"one curve add the term + {name}"
                    )
        x = np.column_stack([part.numbers(node) for node in inputs])
        codes = part.numbers(call.by) if call.by else np.zeros(len(x))
        kernel, lengths, centres = self.wish
        known = centres if isinstance(centres, np.ndarray) else x
        with about(call.label):
            if not len(x) and (known is x or kernel is None or lengths is None):
                raise ValueError(
                    "there are no rows to place it from; give centres=[...], kernel= and "
                    "length_scale="
                )
            self.origins = np.quantile(known, 0.5, axis=0, method="lower")
            self.points = np.column_stack([x - self.origins, codes])
            _, first, curve = np.unique(codes, return_index=True, return_inverse=True)
            if lengths is not None:
                require_within_reach(self.points, lengths)
            elif (constant := (x == x[first[curve]]).all(axis=0)).any():
                raise ValueError(
                    f"{inputs[constant.argmax()].label} has only one value"
                    f"{' in each level' if call.by else ''}, which tells nothing of its length "
                    "scale; remove it, or give length_scale="
                )
        require_moderate([node.label for node in inputs], self.points[:, :-1])

    @property
    def turn(self) -> tuple[int, ...]:
        """Terms with given centres take their columns first, then those that need the fewest."""
        return self.wish.centres is None, len(self.origins), self.curves

    def fewest(self, rows: int) -> int:
        """Count the columns that the term takes whatever room is left."""
        if isinstance(centres := self.wish.centres, np.ndarray):
            return len(centres) * self.curves
        return min((centres or 1) * self.curves, rows)

    def centres(
        self, kernel: Kernel, points: Array, most: int, tolerance: float, is_whole: bool
    ) -> Array:
        """Choose centres from `points`, which may be a sample. The user's own `centres` prevail."""
        if isinstance(wished := self.wish.centres, np.ndarray):
            x = wished - self.origins
        else:
            most, tolerance = (wished * self.curves, 0) if wished else (most, tolerance)
            if is_whole and len(np.unique(points[:, -1])) == self.curves:
                return choose_centres(kernel, points, max(most, self.curves), tolerance)
            # A level may have few rows here or none, so every curve gets centres from all the rows.
            x = choose_centres(kernel, points[:, :-1], max(most // self.curves, 1), tolerance)
        codes = np.arange(self.curves, dtype=float).repeat(len(x))
        return np.column_stack([np.tile(x, (self.curves, 1)), codes])

    def basis(self, kernel: Kernel, centres: Array) -> KernelBasis:
        """Freeze the term. It keeps the column of codes only under `by`."""
        size, lengths = len(self.call.arguments), tuple(kernel.length_scales.tolist())
        origins, points = (*self.origins.tolist(), 0.0)[:size], centres[:, :size].tolist()
        with about(self.call.label):
            return KernelBasis(kernel.name, lengths, origins, tuple(map(tuple, points)))


def _count_levels(category: Node, part: Evaluator) -> int:
    """Count the levels of `by`, or refuse what is no category."""
    levels, name = part.states.get(category.label), category.label
    if not isinstance(levels, Levels):
        raise ValueError(
            f"by needs a category, but {name} holds {part.table.kind(category.columns[0])}; write "
            f"by=C({name}) for a curve for each value, or make {name} an input for a curve that "
            "changes smoothly with it"
        )
    if len(levels.values) > MAX_CURVES:
        raise ValueError(
            f"{len(levels.values):,} levels are more than the limit of {MAX_CURVES} curves; merge "
            "some, or let them vary about one curve, as in gp(x) + (bs(x, df=4) || g)"
        )
    return len(levels.values)
