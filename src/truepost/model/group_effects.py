"""The prior on the effects of one grouping: each level's are N(0, DΩD), given D and Ω."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np

from truepost.arrays import EPSILON, Array
from truepost.model.covariance import LKJ_SHAPE, Covariance
from truepost.model.equation import EquationContext, EquationLine
from truepost.model.parts import ModelPart
from truepost.model.sheet import NamedDraws, Sheet
from truepost.model.units import Units
from truepost.posterior import Variable
from truepost.spec import Grouping, Id, storable

# This many sds of a slope's column from 0, the intercept and the slope have a correlation so near
# ±1 that a float cannot hold it.
_FURTHEST_MEAN = 1e5


class GroupEffects(ModelPart, frozen=True):
    """The prior N(0, DΩD) on each level's effects, with the sds in D and the correlations in Ω.

    Each sd is Exponential, in units of sd(y) for each sd of its column, and Ω is LKJ. `held` fixes
    some of them, by name. An effect whose sd is held at 0 is not in the model. `unit` takes the
    place of sd(y), if it is given.
    """

    grouping: Grouping
    held: dict[str, float]
    unit: float | None = None

    @property
    def blocks(self) -> list[list[int]]:
        """The sets of correlated effects, without those that are switched off."""
        terms = self.grouping.terms
        kept = ([j for j in term if self.held.get(self.sds([j])[0]) != 0] for term in terms)
        return [block for block in kept if block]

    @property
    def active(self) -> list[int]:
        """The effects that are in the model, in the order that the algebra has them."""
        return [j for block in self.blocks for j in block]

    @property
    def names(self) -> list[str]:
        """The names of the `active` effects' sds and correlations, block by block."""
        return [name for block in self.blocks for name in self.scales(block)]

    @property
    def learned(self) -> tuple[str, ...]:
        """The names of the sds and correlations that are not held."""
        return tuple(name for name in self.names if name not in self.held)

    def needs_spread(self, units: Units) -> str | None:
        return "group_sds" if self.learned and not (units.se or self.unit) else None

    def sds(self, block: Sequence[int]) -> list[str]:
        """Name the sds of some effects, as in sd(1|g)."""
        return [storable(f"sd({self.grouping.effects[j]}|{self.grouping.name})") for j in block]

    def correlations(self, block: Sequence[int]) -> list[str]:
        """Name the correlation of each pair of these effects, as in corr(1,x|g)."""
        pairs = combinations((self.grouping.effects[j] for j in block), 2)
        return [storable(f"corr({a},{b}|{self.grouping.name})") for a, b in pairs]

    def scales(self, block: Sequence[int]) -> list[str]:
        return [*self.sds(block), *self.correlations(block)]

    def omega(self, block: Sequence[int], values: Mapping[str, Any]) -> Array | None:
        """Arrange a block's correlations as Ω, or give None if the `values` lack any of them."""
        if not all(name in values for name in self.correlations(block)):
            return None
        each = np.array([values[name] for name in self.correlations(block)])
        omega = np.tile(np.eye(len(block)), (*each.shape[1:], 1, 1))
        for (j, i), value in zip(combinations(range(len(block)), 2), each, strict=True):
            omega[..., i, j] = omega[..., j, i] = value
        return omega

    def is_centred(self, block: Sequence[int]) -> bool:
        """Whether the block's prior is on centred slopes. A held value is in the user's coding."""
        has_both = self.grouping.has_intercept and 0 in block and len(block) > 1
        return has_both and self.held.keys().isdisjoint(self.scales(block))

    def variable(self, levels: Sequence[Id]) -> Variable:
        """Describe the variable in which a trace holds the effects of these levels."""
        name = storable(self.grouping.name)
        labels = tuple(":".join(map(str, level)) for level in levels)
        if len(set(labels)) < len(labels):
            labels = tuple(":".join(map(repr, level)) for level in levels)
        # nutpie splits a dimension's name at its commas.
        dims = tuple(f"{name.replace(',', ';')}_{what}" for what in ("level", "term"))
        return Variable(f"b({name})", (labels, self.grouping.effects), dims)

    def to_user(self, units: Units, position: int) -> Array:
        """The matrix that takes the `active`, centred effects to all those that the user has."""
        (means, sds), matrix = self._moments(units, position), np.eye(len(self.grouping.effects))
        for j in (j for block in self.blocks if self.is_centred(block) for j in block[1:]):
            if abs(offset := means[j] / sds[j]) > _FURTHEST_MEAN:
                name = self.grouping.effects[j]
                raise ValueError(
                    f"{name} lies {abs(offset):.3g} of its sds from 0, too far for an intercept "
                    f"there by {self.grouping.name}: write center({name})."
                )
            matrix[0, j] = -means[j]
        return matrix[:, self.active]

    def largest_held(self, units: Units, position: int) -> float:
        """The largest sd that is held, in the response's units for each sd of its column."""
        held = [self.held.get(name, 0.0) for name in self.sds(range(len(self.grouping.effects)))]
        return float(np.max(held * self._moments(units, position)[1]))

    def share(self, units: Units, position: int, output: int) -> Covariance:
        """Make its share of θ for one response. `position` is its place among the groupings."""
        unit = units.heterogeneity[position] if units.se else units.response_sd
        means = (self.unit or unit[output]) / self._moments(units, position)[1][self.active]
        sizes, to_user = [*map(len, self.blocks)], self.to_user(units, position)[self.active]
        return Covariance(sizes, self.names, self.held, means, to_user)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        name, correlated = self.grouping.name, any(len(block) > 1 for block in self.blocks)
        priors = [f"{scale} = {value:g}" for scale, value in self.held.items()]
        if self.learned:
            of_omega = f", and Ω is LKJ({LKJ_SHAPE:g})" if correlated else ""
            priors.insert(0, f"each sd in D is Exponential{of_omega}")
        pieces = ("b(", name, f") ~ N(0, {'DΩD' if correlated else 'D²'})")
        effects = ("the intercept" if each == "1" else each for each in self.grouping.effects)
        gloss = "; ".join([f"each level’s effects on {', '.join(effects)}", *priors])
        return [EquationLine(pieces, gloss, summand=("Z\N{NO-BREAK SPACE}b(", name, ")"))]

    def plain(self, sheet: Sheet, position: int) -> Any:
        """Write its term of each row's mean in PyMC, from scaled, correlated standard normals."""
        import pymc as pm

        own = sheet.rows.groups[position]
        variable, columns = self.variable(own.levels), self.grouping.design(own)
        sheet.model.add_coords(dict(variable.axes))
        (level, _), (term, _) = variable.axes
        centres, spreads = sheet.mean(columns), sheet.sd(columns)
        spreads[: int(self.grouping.has_intercept)] = 1
        unit = sheet.heterogeneity[position] if sheet.noise.se else sheet.response_sd
        unit = np.full_like(unit, self.unit) if self.unit else unit

        root: Any = pm.math.zeros((*unit.shape, len(spreads), len(spreads)))
        for block in self.blocks:
            own_root = self._plain_root(sheet, block, unit[..., None] / spreads, centres[block])
            root = root[..., *np.ix_(block, block)].set(own_root)
        z: Any = pm.Normal(f"standard_{variable.name}", dims=(*sheet.outputs, level, term))
        effects = sheet.report(variable.name, z @ root.mT, level, term)
        sheet.inverses.append(partial(self._plain_values, variable.name, centres))

        index = pm.Data(f"{level}_of_row", own.codes, dims="row")
        design = pm.Data(f"{term}_of_row", columns, dims=("row", term))
        return (effects[..., index, :] * design).sum(axis=-1)

    def _moments(self, units: Units, position: int) -> tuple[Array, Array]:
        """The mean and sd of each effect's column. The intercept's sd counts as 1."""
        assert units.summary.levels is not None
        means, sds = units.summary.levels.spreads(position)
        if self.grouping.has_intercept:
            means, sds = np.append(1.0, means), np.append(1.0, sds)
        for j in (j for j in self.active if sds[j] <= 4 * EPSILON * abs(means[j])):
            raise ValueError(
                f"{self.grouping.effects[j]} is the same in every row, so it can have no slope by "
                f"{self.grouping.name}: remove it from the group term."
            )
        return means, np.where(sds > 0, sds, 1.0)

    def _plain_names(self, block: Sequence[int]) -> tuple[list[str], str]:
        """The PyMC model's own names for a block's sds, and for the root of its correlations."""
        first, *others = self.sds(block)
        cholesky = storable(f"cholesky_{block[0]}_b({self.grouping.name})").replace(",", ";")
        return [f"centred_{first}" if self.is_centred(block) else first, *others], cholesky

    def _plain_root(self, sheet: Sheet, block: list[int], means: Array, centres: Array) -> Any:
        """Write the root of a block's covariance. The learned sds have these prior `means`."""
        import pymc as pm

        (names, cholesky), size, each = self._plain_names(block), means.shape[:-1] or None, []
        for name, j in zip(names, block, strict=True):
            if name in self.held:
                each.append(np.full(size or (), self.held[name]))
            else:
                each.append(sheet.scalar(pm.Exponential, name, scale=means[..., j]))
        sds: Any = pm.math.stack(each, axis=-1)
        if (omega := self.omega(block, self.held)) is not None:
            return sds[..., None] * np.linalg.cholesky(omega)
        root = sds[..., None] * pm.LKJCorr(cholesky, n=len(block), eta=LKJ_SHAPE, size=size)
        if self.is_centred(block):  # From the intercept at the mean row to the one at 0.
            root = root[..., 0, :].inc(-(centres[1:, None] * root[..., 1:, :]).sum(axis=-2))
            sheet.report(self.sds(block)[0], (root[..., 0, :] ** 2).sum(axis=-1) ** 0.5)
        rows = root / (root**2).sum(axis=-1, keepdims=True) ** 0.5
        pairs = combinations(range(len(block)), 2)
        for name, (i, j) in zip(self.correlations(block), pairs, strict=True):
            sheet.report(name, (rows[..., i, :] * rows[..., j, :]).sum(axis=-1))
        return root

    def _plain_values(
        self, name: str, centres: Array, draws: NamedDraws
    ) -> tuple[NamedDraws, Array]:
        """Invert `plain`, at some draws of the effects `name` and of their sds and correlations."""
        effects, shape = draws[name], draws[name].shape[:-2]
        known = {key: np.full(shape, value) for key, value in self.held.items()} | draws
        white, values, jacobian = np.zeros_like(effects), {}, np.zeros(shape)
        for block in self.blocks:
            size, centring = len(block), np.eye(len(block))
            centring[0, 1:] = centres[block[1:]] if self.is_centred(block) else 0
            reported = np.stack([known[each] for each in self.sds(block)], axis=-1)
            omega = cast(Array, self.omega(block, known))
            covariance = reported[..., None] * omega * reported[..., None, :]
            root = np.linalg.cholesky(centring @ covariance @ centring.T)
            white[..., block] = np.linalg.solve(root, centring @ effects[..., block].mT).mT
            sds, (names, cholesky) = np.linalg.norm(root, axis=-1), self._plain_names(block)
            values |= dict(zip(names, np.moveaxis(sds, -1, 0), strict=True))
            values[cholesky], diagonal = root / sds[..., None], np.diagonal(root, 0, -2, -1)
            # From the density of the standard normals to that of the effects themselves.
            jacobian -= effects.shape[-2] * np.log(diagonal).sum(axis=-1)
            if self.omega(block, self.held) is None:
                jacobian += size * np.log(reported / sds).sum(axis=-1)
                jacobian -= np.log(diagonal / sds) @ np.arange(size)[::-1]
        return values | {f"standard_{name}": white}, jacobian
