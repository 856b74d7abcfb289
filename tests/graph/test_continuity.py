"""A free variable is integrated only if it has a density: a point mass would be lost."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from truepost import UnsupportedModel, derive
from truepost.graph.block import find_block
from truepost.graph.reading import ModelGraph

NORMAL, EYE, RING = pm.Normal.dist, np.eye(2), 1 - np.eye(2, dtype=int)
WALK = {"init_dist": NORMAL(), "steps": 1}
JOINT_WALK = {"mu": [0, 0], "init_dist": pm.MvNormal.dist([0, 0], EYE), "steps": 1}


def given(names, *arguments, **options):
    return dict.fromkeys(names.split(), (arguments, options))


WITH_DENSITY = {
    **given("Flat HalfFlat Normal HalfNormal Logistic LogitNormal LogNormal Lognormal Moyal"),
    **given("Uniform Triangular SkewNormal VonMises"),
    **given("ChiSquared Exponential HalfCauchy HalfStudentT StudentT", 3),
    **given("Beta Cauchy Gamma Gumbel InverseGamma Kumaraswamy Laplace Pareto", 3, 2),
    **given("PolyaGamma Rice SkewStudentT Wald Weibull", 3, 2),
    **given("AsymmetricLaplace", 1, 2, 3),
    **given("ExGaussian", mu=0, sigma=1, nu=1),
    **given("TruncatedNormal", lower=0),
    **given("Truncated", pm.Logistic.dist(), lower=0),
    **given("Interpolated", np.arange(3.0), np.ones(3)),
    **given("Mixture", [0.5, 0.5], [NORMAL(), pm.Laplace.dist(0, 1)]),
    **given("NormalMixture", [0.5, 0.5], [0, 1], 1),
    **given("CustomDist DensityDist", logp=lambda x: -(x**4)),
    **given("MvNormal", [0, 0], EYE),
    **given("MvStudentT", 3, mu=[0, 0], scale=EYE),
    **given("MatrixNormal", np.zeros((2, 2)), rowcov=EYE, colcov=EYE),
    **given("KroneckerNormal", np.zeros(4), covs=[EYE, EYE]),
    **given("CAR", np.zeros(2), RING, [0.5], [1.0]),
    **given("ICAR", RING),
    **given("ZeroSumNormal", shape=3),
    **given("AR", [0.5], **WALK),
    **given("GaussianRandomWalk", **WALK),
    **given("RandomWalk", innovation_dist=pm.Laplace.dist(0, 1), **WALK),
    **given("GARCH11", 1, 0.2, 0.2, 1, steps=1),
    **given("EulerMaruyama", 0.1, lambda x, a: (-a * x, 1.0), (1.0,), **WALK),
    **given("MvGaussianRandomWalk", cov=EYE, **JOINT_WALK),
    **given("MvStudentTRandomWalk", nu=3, scale=EYE, **JOINT_WALK),
}
WITHOUT = {
    **given("Censored", NORMAL(), lower=0),
    **given("HurdleGamma", psi=0.7, alpha=2, beta=1),
    **given("HurdleLogNormal", psi=0.7, mu=0, sigma=1),
    **given("DiracDelta Bernoulli Geometric Poisson", 0.5),
    **given("Binomial NegativeBinomial", 3, 0.5),
    **given("DiscreteWeibull HurdlePoisson ZeroInflatedPoisson", 0.5, 2),
    **given("BetaBinomial HyperGeometric", 5, 3, 2),
    **given("DiscreteUniform StickBreakingWeights", 1, 2),
    **given("HurdleNegativeBinomial ZeroInflatedBinomial ZeroInflatedNegativeBinomial", 0.5, 2, 1),
    **given("Categorical Dirichlet", [0.5, 0.5]),
    **given("Multinomial DirichletMultinomial", 3, [0.5, 0.5]),
    **given("OrderedLogistic OrderedProbit", 0, [0, 1]),
    **given("OrderedMultinomial", 0, [0, 1], 3),
    **given("LKJCorr", n=2, eta=1),
    **given("LKJCholeskyCov", n=2, eta=1, sd_dist=pm.HalfNormal.dist()),
    **given("Wishart WishartBartlett", nu=3, V=EYE),
    **given("Simulator", lambda rng, m, size: m, 0),
}
WITHOUT["WishartBartlett"] = (EYE, 3), {}
ABSTRACT = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}


def model_of(name, arguments, options):
    with pm.Model() as model:
        getattr(pm, name)("x", *arguments, **options)
    return model


def test_every_distribution_of_pymc_is_classified():
    assert set(pm.distributions.__all__) == {*WITH_DENSITY, *WITHOUT, *ABSTRACT}


@pytest.mark.parametrize("name", sorted(set(WITH_DENSITY) - {"PolyaGamma"}))  # It needs a package.
def test_a_distribution_with_a_density_is_read(name):
    block = find_block(ModelGraph(model_of(name, *WITH_DENSITY[name])), most_scalars=50)
    assert len(block.names) + len(block.others) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WITHOUT)
def test_any_other_is_refused(name):
    model = model_of(name, *WITHOUT[name])
    with pytest.raises(UnsupportedModel, match=r"^x (is|has) "):
        derive(model)


def censored(**bounds):
    return pm.Censored.dist(NORMAL(), **(bounds or {"lower": 0}))


def hurdle():
    return pm.HurdleGamma.dist(psi=0.7, alpha=2, beta=1)


def custom(make, **options):
    return pm.CustomDist("x", dist=lambda size: make(NORMAL(size=size)), **options)


def mixed(*parts):
    return pm.Mixture("x", [0.5, 0.5], list(parts))


HIDDEN = [
    ("Censored", lambda: pm.Censored("x", NORMAL(), upper=1, default_transform=None)),
    ("Censored", lambda: pm.Censored("x", NORMAL(pm.Normal("m", 0, 100)), lower=-50)),
    ("Hurdle", lambda: pm.HurdleGamma("x", psi=0.7, alpha=2, beta=1, default_transform=None)),
    ("Censored", lambda: mixed(NORMAL(), censored())),
    ("Hurdle", lambda: mixed(NORMAL(), hurdle())),
    ("DiracDelta", lambda: mixed(NORMAL(), pm.DiracDelta.dist(0.0))),
    ("may not meet", lambda: mixed(pm.Uniform.dist(0, 1), pm.Uniform.dist(2, 5))),
    ("Dirichlet", lambda: mixed(pm.MvNormal.dist([0, 0], EYE), pm.Dirichlet.dist([1, 1]))),
    ("Censored", lambda: pm.RandomWalk("x", innovation_dist=censored(), **WALK)),
    ("Censored", lambda: pm.AR("x", [0.5], init_dist=censored(), steps=1)),
    ("Censored", lambda: pm.Censored("x", NORMAL(), lower=0, observed=[1, np.nan])),
    ("Clip", lambda: custom(lambda z: pt.clip(z, 0, 1))),
    ("Round", lambda: custom(pt.round)),
    ("fixed value", lambda: custom(lambda z: pt.switch(z > 0, z, 0.0))),
    ("Censored", lambda: pm.CustomDist("x", dist=lambda size: censored() + 1)),
    ("singles out", lambda: pm.CustomDist("x", logp=lambda x: pm.logp(censored(), x))),
    ("singles out", lambda: pm.CustomDist("x", logp=lambda x: pm.logp(hurdle(), x), shape=2)),
    (
        "Clip",
        lambda: pm.Truncated(
            "x", pm.CustomDist.dist(dist=lambda size: pt.clip(NORMAL(size=size), 0, 1)), upper=2
        ),
    ),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("cause", "build"), HIDDEN)
def test_a_point_mass_inside_another_distribution_is_refused_by_name(cause, build):
    with pm.Model() as model:
        build()
    with pytest.raises(UnsupportedModel, match=f"^x.* not known to have a density.*{cause}"):
        derive(model)


def gamma_logp(x):
    return pm.logp(pm.Gamma.dist(3, 1), x)


LOG = {"transform": pm.distributions.transforms.log}
ACCEPTED = {
    "a smooth map": (lambda: custom(lambda z: pt.exp(z / 2), **LOG), np.exp(1 / 8)),
    "a logp that tests for 0": (lambda: pm.CustomDist("x", logp=gamma_logp, **LOG), 3),
    "a logit-normal": (lambda: pm.LogitNormal("x", 0, 1), 1 / 2),
    "a mixture": (lambda: mixed(NORMAL(), pm.Logistic.dist(3)), 3 / 2),
    "a shifted support": (lambda: pm.Wald("x", 1, 2, alpha=3), 4),
    "a truncation inside a support": (
        lambda: pm.Truncated("x", pm.Gamma.dist(0.5, 1), upper=2),
        stats.gamma.cdf(2, 1.5) / stats.gamma.cdf(2, 0.5) / 2,
    ),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_has_a_density_gets_its_mean(name):
    build, mean = ACCEPTED[name]
    with pm.Model() as model:
        build()
    assert derive(model).scale_moments("x")[0] == pytest.approx(mean, rel=1e-6)
