"""Whatever is not proved is refused, with the variable and the operation named."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from truepost import UnsupportedModel, check, derive, reference
from truepost.graph import block
from truepost.graph.block import gaussian_factors

Y = np.linspace(-1, 1, 5)
TRANSFORMS = pm.distributions.transforms


def w(**options):
    return pm.Normal("w", shape=5, **options)


def y(mean=0.0, sd=1.0, **options):
    return pm.Normal("y", mean, sd, **({"observed": Y} | options))


def log_uniform_sd():
    """The plateau at tau = 0 lies far below the peak, but has no end."""
    tau = pm.HalfFlat("tau")
    pm.Potential("prior", -pt.log(tau))
    y(w(sigma=tau), 0.05)


def with_dims():
    import pymc.dims

    pymc.dims.Normal("w")


REFUSED = {
    "w enters the mean of y through clip": lambda: y(pt.clip(w(), -5, 5)),
    "w enters the mean of y through cast.float32": lambda: y(w().astype("float32")),
    "w enters the mean of y through cast.int64": lambda: y(w().astype("int64")),
    "w enters the mean of y through Max": lambda: y(w().max()),
    "w enters the mean of y through CumOp": lambda: y(pt.cumprod(w())),
    "w enters the mean of y through true_div": lambda: y(1 / w()),
    "multiplies w by v": lambda: y(w() * pm.Normal("v", shape=5)),
    "w enters the sd of y": lambda: y(sd=pt.exp(w())),
    "w enters the Potential p": lambda: pm.Potential("p", -w().sum()),
    "w enters the StudentT density of y": lambda: pm.StudentT("y", 4, mu=w(), observed=Y),
    "w enters the Gamma density of s": lambda: pm.Gamma("s", 2, pt.exp(w().sum())),
    "w enters the CustomDist density of y": lambda: pm.CustomDist(
        "y", w(), logp=lambda y, mean: -((y - mean) ** 2), observed=Y
    ),
    "index or a shape that depends on w": lambda: y(pt.as_tensor(Y)[(w() > 0).astype(int)]),
    "w is Normal with the transform Ordered": lambda: w(transform=TRANSFORMS.ordered),
    "w is Normal with the transform Log": lambda: w(transform=TRANSFORMS.log),
    "w is TruncatedNormal": lambda: pm.TruncatedNormal("w", lower=0, shape=5),
    "w has the transform Simplex": lambda: pm.Dirichlet("w", np.ones(3)),
    "w is discrete": lambda: y(pm.Poisson("w", 3)),
    "bounds of u depend on s": lambda: pm.Uniform("u", 0, pm.HalfNormal("s")),
    "y has a total_size": lambda: y(w(), total_size=100),
    "y depends on random numbers": lambda: y(w() + pm.Normal.dist()),
    "y is a Simulator": lambda: pm.Simulator("y", lambda rng, m, size: m, w(), observed=Y),
    "w comes from pymc.dims": with_dims,
    "limit is 20,000": lambda: pm.Normal("w", shape=10**7),
    "no free variables": y,
    "sd of y must be positive": lambda: y(w(), Y),
    "covariance positive definite": lambda: pm.MvNormal("w", 0, 1 - np.eye(2)),
    "ZeroSumNormal w must enter the model affinely": lambda: y(
        pt.exp(pm.ZeroSumNormal("w", shape=2)[0])
    ),
    "NaN or infinite": lambda: y(w() * np.append(Y[1:], np.nan)),
    "improper, because nothing determines a, b": lambda: y(pm.Flat("a") + pm.Flat("b") + w()),
    "improper, because nothing determines a": lambda: pm.Flat("a"),
    "of s does not die away": lambda: y(pm.Flat("a"), pm.HalfFlat("s"), observed=[1.0, 2.0]),
    "of log_tau does not die away": lambda: y(w(sigma=pt.exp(pm.Flat("log_tau"))), 0.05),
    "of tau does not die away": log_uniform_sd,
    "fits the data to within rounding": lambda: y(
        pm.Flat("a"), pm.HalfNormal("s"), observed=np.ones(5)
    ),
    "of b does not die away": lambda: pm.Bernoulli("y", logit_p=pm.Flat("b"), observed=[1, 1]),
    "zero or undefined": lambda: pm.Poisson("y", pm.HalfNormal("s"), observed=-1),
}


@pytest.mark.parametrize("reason", REFUSED)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_refusal_names_its_cause(reason):
    with pm.Model() as model:
        REFUSED[reason]()
    with pytest.raises(UnsupportedModel, match=reason):
        derive(model)


@pytest.mark.parametrize("use", [derive, reference, lambda model: check({}, model)])
def test_another_librarys_model_is_named_in_full(use):
    with pytest.raises(ValueError, match=r"PyMC or (a )?Bambi model.*elsewhere\.Model"):
        use(type("Model", (), {"__module__": "elsewhere"})())


def test_a_misread_density_is_caught_by_the_models_own(monkeypatch):
    def misread(rv, value):
        return [each._replace(spread=1.001 * each.spread) for each in gaussian_factors(rv, value)]

    monkeypatch.setattr(block, "gaussian_factors", misread)
    with pm.Model() as model:
        y(w())
    with pytest.raises(UnsupportedModel, match="the model's own"):
        derive(model)
