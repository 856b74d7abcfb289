# %% [markdown]
# # Bayesian linear regression, from the prior to the split of the variance
#
# This fits a straight line, and asks how sure its predictions are. Each step is taken twice: by
# sampling, with PyMC and ArviZ, and by exact formulas, which are stated here and coded in
# `truepost.conjugate`. Run this file as a script, or make a notebook of it with
# `jupytext --to notebook models/walkthrough.py`.
#
# The model is $y = \phi^\top w + \varepsilon$. The *features* $\phi = (1, x)$ are known, the
# *weights* $w$ are the line's unknown intercept and slope, and $\varepsilon$ is noise. A
# *precision* is one over a variance: $\alpha$ is that of the prior on each weight, and $\beta$ is
# that of the noise. Both are taken as known.
#
# $$w \sim N(0, \alpha^{-1} I), \qquad \varepsilon \sim N(0, \beta^{-1})$$

# %%
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt

import truepost
from truepost import conjugate

warnings.simplefilter("ignore", FutureWarning)  # ArviZ's notices of xarray's future

# %% [markdown]
# ## The data
#
# We simulate $N = 25$ points from $y = -0.3 + 0.5x$. The noise has the standard deviation (sd)
# $\sigma = 0.2$, so $\beta = 1/\sigma^2$. The matrix $\Phi$, `phi` in the code, has one row of
# features for each point.

# %%
alpha, sigma = 2.0, 0.2
beta = 1 / sigma**2

rng = np.random.default_rng(0)
x = rng.uniform(0, 2, 25)
y = rng.normal(-0.3 + 0.5 * x, sigma)
phi = np.column_stack([np.ones_like(x), x])

new_x = np.linspace(-4, 6, 41)  # Where to predict: in the data, and well beyond them.
new_phi = np.column_stack([np.ones_like(new_x), new_x])

# %% [markdown]
# ## The prior
#
# The prior says which weights are plausible before any data, so each draw of $w$ from it is a line
# that could be true. In PyMC, `tau` is a precision.

# %%
with pm.Model(coords={"feature": ["Intercept", "x"]}) as model:
    features = pm.Data("features", phi, dims=("row", "feature"))
    w = pm.Normal("w", mu=0, tau=alpha, dims="feature")
    curve = pm.Deterministic("curve", features @ w, dims="row")
    pm.Normal("y", mu=curve, tau=beta, observed=y, dims="row")

    prior_draws = pm.draw(w, draws=30, random_seed=rng)

plt.plot(new_x, new_phi @ np.transpose(prior_draws), color="grey", lw=0.8)
plt.gca().set(title="Lines from the prior", xlabel="x", ylabel="y")
plt.show()

# %% [markdown]
# ## The posterior, by sampling
#
# The likelihood is the probability density of the data, given $w$. By Bayes' rule the posterior,
# which is what we believe after the data, is proportional to prior × likelihood. NUTS, PyMC's
# sampler, draws from it in four independent chains. An R-hat near 1 says that the chains agree with
# each other, and the effective sample size (ESS) says how many independent draws they are worth.
# Neither can say that the chains are right.

# %%
with model:
    trace = pm.sample(3000, chains=4, nuts_sampler="nutpie", random_seed=rng, quiet=True)

summary = az.summary(trace, var_names="w")
print(summary)
az.diagnose(trace, var_names="w")

# %% [markdown]
# ## The posterior, by algebra
#
# The log of prior × likelihood is $-\frac{\beta}{2} \|y - \Phi w\|^2 - \frac{\alpha}{2} \|w\|^2$,
# plus a constant. That is quadratic in $w$, so the posterior is Gaussian like the prior, which is
# what *conjugate* means. Completing the square gives $w \mid y \sim N(\mu, \Sigma)$ with
#
# $$\Sigma^{-1} = \alpha I + \beta \Phi^\top \Phi, \qquad \mu = \beta \Sigma \Phi^\top y$$
#
# A mean of random draws has an error of its own, the Monte Carlo standard error (MCSE). The sampled
# means should lie within two or three of those of $\mu$.

# %%
exact = conjugate.posterior(phi, y, prior_precision=alpha, noise_precision=beta)

weights = {
    "mean, NUTS": summary["mean"],
    "mean, exact": exact.mean,
    "MCSE": summary["mcse_mean"],
    "sd, NUTS": summary["sd"],
    "sd, exact": np.sqrt(np.diag(exact.covariance)),
}
print(pd.DataFrame(weights).round(4))

posterior_draws = az.extract(trace, var_names="w", num_samples=30, random_seed=0)
plt.figure()
plt.plot(new_x, new_phi @ posterior_draws.to_numpy(), color="grey", lw=0.8)
plt.plot(new_x, new_phi @ exact.mean, color="black", label="exact mean")
plt.plot(x, y, ".", label="data")
plt.gca().set(title="Lines from the posterior", xlabel="x", ylabel="y")
plt.legend()
plt.show()

# %% [markdown]
# ## Does the model fit?
#
# Data simulated from the posterior should look like the data that were seen.

# %%
with model:
    simulated = pm.sample_posterior_predictive(trace, random_seed=rng, progressbar=False)

az.plot_ppc_dist(simulated, kind="ecdf")
plt.show()

# %% [markdown]
# ## Predictions, and the split of their variance
#
# A new $y$ at $\phi$ has the mean $\phi^\top \mu$, and the variance
#
# $$\underbrace{\phi^\top \Sigma \phi}_{\text{epistemic}}
#   + \underbrace{1 / \beta}_{\text{aleatoric}}$$
#
# The *epistemic* part is our doubt about where the line is, and it grows away from the data. The
# *aleatoric* part is the noise about the line, which is the same everywhere. In the draws, they are
# the variance of `curve`, and that of `y` about its `curve`.

# %%
with model:
    pm.set_data({"features": new_phi})
    predicted = pm.sample_posterior_predictive(
        trace, var_names=["curve", "y"], predictions=True, random_seed=rng, progressbar=False
    )
new = az.extract(predicted, "predictions")
prediction = conjugate.predict(exact, new_phi, noise_precision=beta)

split = pd.DataFrame(
    {
        "epistemic, NUTS": new["curve"].var("sample"),
        "epistemic, exact": prediction.epistemic_variance,
        "aleatoric, NUTS": (new["y"] - new["curve"]).var("sample"),
        "aleatoric, exact": prediction.aleatoric_variance,
    },
    index=pd.Index(new_x, name="x"),
)
print(split.iloc[::10].round(4))

split.plot(style=["C0x", "C0-", "C1x", "C1-"], title="The two variances", ylabel="variance")
plt.show()

# %% [markdown]
# ## What more data remove
#
# The epistemic variance falls as $1/N$, and the aleatoric variance stays. Here they are at $x = 6$.

# %%
for rows in (10, 100, 1000, 10_000):
    more_phi = np.column_stack([np.ones(rows), rng.uniform(0, 2, rows)])
    more_y = rng.normal(more_phi @ [-0.3, 0.5], sigma)
    later = conjugate.posterior(more_phi, more_y, prior_precision=alpha, noise_precision=beta)
    far = conjugate.predict(later, [[1, 6]], noise_precision=beta)
    epistemic, aleatoric = far.epistemic_variance[0], far.aleatoric_variance[0]
    print(f"{rows:>6} rows: epistemic {epistemic:.5f}, aleatoric {aleatoric:.5f}")

# %% [markdown]
# ## The verdict
#
# `truepost.fit` gives the same posterior from a formula and a table. `truepost.check` replaces the
# comparison by eye with tests, in units of Monte Carlo error.

# %%
fit = truepost.fit("y ~ x", {"x": x, "y": y}, prior_precision=alpha, noise_precision=beta)
print(truepost.check(trace, fit.posterior))
