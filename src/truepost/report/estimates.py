"""The weights and scales of one response, as the page's table and the command's both list them."""

import numpy as np
import pandas as pd

from truepost.model import Model
from truepost.posterior import Posterior
from truepost.spec import NOISE_SD, NOISE_WEIGHTS, PRIOR_SD

_SPELT = {NOISE_SD: "noise sd", PRIOR_SD: "prior sd", NOISE_WEIGHTS: "log noise sd"}


def estimates(model: Model, posterior: Posterior) -> pd.DataFrame:
    """The posterior's summary, with each row's `variable` and a `title` for people to read.

    Kernel weights are left out. A scale whose moments can be infinite is given by its quantiles.
    """
    titles, variables = [*model.features.names], []
    for variable in posterior.variables + posterior.scale_variables:
        variables += [variable.name] * len(variable.labels)
    for variable in posterior.scale_variables:
        title = _SPELT.get(variable.name, variable.name)
        titles += [f"{title}: {at}" for labels in variable.coords for at in labels] or [title]
    table = posterior.summary().assign(title=titles, variable=variables)
    heavy = [each.name for each in posterior.scales.scalars if each.tail_index < np.inf]
    table.loc[heavy, ["mean", "sd"]] = np.nan
    return table.drop(table.index[np.flatnonzero(model.is_latent)])
