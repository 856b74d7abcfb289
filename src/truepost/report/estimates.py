"""The weights and scales of one response, as the page's table and the command's both list them."""

import numpy as np
import pandas as pd

from truepost.model import Model
from truepost.posterior import Posterior
from truepost.spec import NOISE_SD, NOISE_WEIGHTS, PRIOR_SD

_SPELT = {NOISE_SD: "noise sd", PRIOR_SD: "prior sd", NOISE_WEIGHTS: "log noise sd"}


def estimates(model: Model, posterior: Posterior) -> pd.DataFrame:
    """The summary less any kernel weights, with a `title` and a `variable` for each row."""
    titles, variables = [*model.features.names], []
    for variable in posterior.variables + posterior.scale_variables:
        variables += [variable.name] * len(variable.labels)
    for variable in posterior.scale_variables:
        title = _SPELT.get(variable.name, variable.name)
        titles += [f"{title}: {at}" for labels in variable.coords for at in labels] or [title]
    table = posterior.summary().assign(title=titles, variable=variables)
    return table.drop(table.index[np.flatnonzero(model.is_latent)])
