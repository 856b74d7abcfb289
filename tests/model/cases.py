"""Combinations of the model's parts, each with a table: some at random, and some for their size."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

import truepost
from truepost.features import Features
from truepost.features.formula import Formula

LENGTH_SCALE = 1.2
# So few centres leave much of the curve unexpressed.
GP_T, GP_U = (
    f"gp({x}, kernel='gaussian', length_scale={LENGTH_SCALE}, centres=[0, 1.5, 3, 4.5, 6])"
    for x in "tu"
)
RBF = "rbf(u, 5)"


class Term(NamedTuple):
    """The term (effects | grouping), whose effects are correlated."""

    grouping: str
    effects: tuple[str, ...] = ("1",)

    def __str__(self):
        return f"({'0 + ' * ('1' not in self.effects)}{' + '.join(self.effects)} | {self.grouping})"

    @property
    def sds(self):
        return [f"sd({effect}|{self.grouping})" for effect in self.effects]

    @property
    def correlations(self):
        return [f"corr({e},{f}|{self.grouping})" for e, f in combinations(self.effects, 2)]


@dataclass(frozen=True, eq=False)
class Case:
    """`options` go to `fit`. The table has `wide` numbers v0, v1 and so on, which are all terms.

    `levels` counts the levels of a, of b and of c, each of which is nested in the next. The
    grouping d crosses them all. The noise is correlated within each level of any `series`, whose
    rows are whole days apart unless they are `uneven`.
    """

    terms: tuple[str, ...] = ("1", "x")
    groups: tuple[Term, ...] = ()
    options: dict = field(default_factory=dict)
    responses: tuple[str, ...] = ("y",)
    rows: int = 60
    wide: int = 0
    levels: tuple[int, int, int] = (8, 4, 2)
    seed: int = 0
    series: str | None = None
    uneven: bool = False

    @property
    def formula(self):
        terms = [*self.terms, *(f"v{j}" for j in range(self.wide)), *map(str, self.groups)]
        terms += [f"ar(day, by={self.series}, step=1)"] * bool(self.series)
        return f"{' + '.join(self.responses)} ~ {' + '.join(terms)}"

    @cached_property
    def table(self):
        rng, (many, fewer, fewest) = np.random.default_rng(self.seed), self.levels
        rows, halved = self.rows, np.arange(self.rows) // 2
        # Every level has two rows or more, and they differ in size.
        a = np.where(halved < many, halved, rng.integers(many, size=rows))
        columns = {f"v{j}": rng.normal(j % 3, 1 + j % 2, rows) for j in range(self.wide)}
        columns |= {"a": a, "b": a % fewer, "c": a % fewer % fewest}
        columns |= {"d": rng.choice(list("pqrs"), rows), "k": rng.choice(list("ABC"), rows)}
        columns |= {"x": rng.normal(3, 2, rows), "z": rng.normal(-1, 0.5, rows)}
        columns |= {name: rng.uniform(0, 6, rows) for name in "tu"}
        columns |= {name: rng.uniform(0.5, 2, rows) for name in ("w", "error")}
        table = pd.DataFrame(columns)
        mean = 2 + 0.5 * table["x"] + np.sin(table["t"]) + (table["k"] == "B")
        y, other = (rng.normal(mean + rng.normal(size=many)[a]) for _ in range(2))
        gaps = rng.uniform(0.2, 3, rows) if self.uneven else rng.choice([1, 1, 1, 2, 3], rows)
        days = pd.Series(gaps).sample(frac=1, random_state=rng).groupby(table[self.series or "d"])
        return table.assign(y=y, other=5 - 3 * other, day=days.cumsum())

    @cached_property
    def new(self):
        """Rows to predict: in known groups and in new ones, and far from a gp term's centres."""
        new = self.table.iloc[[0, 3, 3, 10, 20, 21, 30]].reset_index(drop=True)
        new.loc[[2, 3, 4], "a"], new.loc[[3, 4], "b"] = [1000, 1001, 1001], 1000
        new.loc[4, "c"], new.loc[[4, 5], "d"] = 1000, "new"
        by = self.series or "d"
        ends = new[by].map(self.table.groupby(by)["day"].max()).fillna(5)
        days = ends + np.array([-1, 1, 2, 1, 4, 3, 0])
        return new.assign(x=new["x"] + 1, t=[0.7, 2, 3, 9, 5, 30, 1], day=days)

    @cached_property
    def features(self):
        parsed = Formula.parse(self.formula, list(self.table.columns))
        return Features.freeze(parsed, self.table)

    def having(self, **options):
        return replace(self, options=self.options | options)

    def holding_the_groups(self):
        """The case with every sd and correlation of its groups held."""
        rng = np.random.default_rng(self.seed)
        return self.having(group_sds={k: v for t in self.groups for k, v in _held(t, rng).items()})

    def fit(self, **more):
        return truepost.fit(self.formula, self.table, **self.options, **more)


def at_random(seed):
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    terms = one_of(("1", "x", "z"), ("1", "x", "z", "k"), ("1", "k", "x", "z"), ("0", "x", "z"))
    smooths = one_of((), (), (GP_T,), (RBF,), (GP_T, RBF), (GP_T, GP_U))
    groups = one_of(
        (),
        (Term("a"),),
        (Term("a", ("1", "x")),),
        (Term("b"), Term("b", ("x",)), Term("d")),
        (Term("b"), Term("a", ("z",))),
        (Term("d", ("1", "x", "z")),),
        (Term("d"), Term("d:c", ("1", "z"))),
    )
    responses = one_of(("y",), ("y",), ("y",), ("y", "other"))
    case = Case(terms + smooths, groups, responses=responses, seed=seed)

    size = len(case.features.names)
    root = rng.normal(size=(size, size + 3))
    gaussian = {"prior_mean": rng.normal(size=size), "prior_covariance": root @ root.T}
    priors = [{}, {}, {"shrink": True}, {"prior_sd": 2.0}, {"prior_precision": 0}]
    named = [{"x": (0.4, 0.3)}, {"z": "flat"}, {"x": "flat", "z": (0, 2)}]
    named += [{"Intercept": (1, 3)}] * ("1" in terms)
    noise = one_of("~ 1", "~ z", "~ k" if "k" in terms else "~ u")
    held = {}
    for term in groups:
        values, first, last = _held(term, rng), term.sds[0], term.sds[-1]
        correlations = {name: values[name] for name in term.correlations}
        held |= one_of({}, {}, values, correlations, {first: values[first]}, {last: 0})
    return case.having(
        **one_of(*priors, *[gaussian] * (GP_T not in smooths)),
        priors=one_of(None, one_of(*named)),
        **one_of(
            {},
            {"weights": "w"},
            {"noise_sd": 0.9, "weights": one_of(None, "w")},
            {"se": "error"},
            {"noise": noise, "weights": one_of(None, "w")},
            {"noise": noise, "se": "error"},
        ),
        group_sds=held,
    )


def correlated_at_random(seed):
    """A random case with series that lie within its groups, or hold several, or cross them."""
    case = replace(at_random(seed), series="abd"[seed % 3], uneven=seed % 4 == 1)
    return case.having(noise_corr=-0.6) if seed % 4 == 2 else case


def _held(term, rng):
    sds = {name: rng.uniform(0.3, 1.5) for name in term.sds}
    return sds | {name: rng.uniform(-0.45, 0.45) for name in term.correlations}


_A, _B, _D = Term("a"), Term("b"), Term("d")
_SLOPES = Term("a", ("1", "x")), Term("b", ("1", "z")), Term("c", ("1", "x"))
_THREE = Term("a", ("1", "x", "z"))
_NESTED = Case(rows=240, levels=(84, 42, 21))
_WIDE = Case(options={"weights": "w", "noise_sd": 1.1}, rows=500, wide=140, levels=(90, 21, 2))

# Each takes another way through the solver.
LARGE = {
    "weights lead": Case(
        ("1", "x", GP_T),
        (_SLOPES[0], _D),
        {"shrink": True, "priors": {"x": (0, 1)}},
        ("y",),
        120,
        45,
    ),
    "weights lead and outnumber the rows": Case(groups=(_A,), options={"shrink": True}, wide=70),
    "two nested": replace(_NESTED, groups=(_B, _A), options={"weights": "w"}),
    "three nested with slopes": replace(_NESTED, groups=_SLOPES, terms=("1", "x", "k", RBF)),
    "three nested and one crossed": replace(
        _NESTED, groups=(_A, *_SLOPES[1:], Term("d", ("1", "x"))), options={"se": "error"}
    ),
    "row by row with one stage": replace(
        _NESTED, groups=(_A,), options={"noise": "~ z", "se": "error"}, responses=("y", "other")
    ),
    "row by row with three stages": replace(
        _NESTED, groups=(_A, *_SLOPES[1:], _D), options={"noise": "~ k", "weights": "w"}
    ),
    "series within nested levels": replace(_NESTED, groups=(_B, _SLOPES[0]), series="a"),
    "series across nested levels": replace(_NESTED, groups=(_B, _A), series="b", uneven=True),
    "unpooled weights": replace(
        _WIDE, groups=(_A,), wide=252, levels=(246, 2, 2)
    ).holding_the_groups(),
    "unpooled levels": replace(_WIDE, groups=(_THREE,)).holding_the_groups(),
    "unpooled nested levels": replace(_WIDE, groups=(_THREE, _SLOPES[1])).holding_the_groups(),
    "unpooled rows": Case(options={"noise": "~ z"}, rows=1500, wide=100),
}
