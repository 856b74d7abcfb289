"""Version 2 of model.json: the keys of version 1 for the mean, and the draws beside them."""

from pathlib import Path

import numpy as np

from truepost.analytic.state import State
from truepost.features import Features
from truepost.io import saved
from truepost.io.saved import Document, array_from_json
from truepost.posterior.gaussians import Basis
from truepost.spec import PRIOR_SD
from truepost.varying.conditional import Components
from truepost.varying.prediction import Noise
from truepost.varying.result import VaryingFit


def load_fit(path: str | Path) -> State | VaryingFit:
    """Read any saved fit: the state of an ordinary one, or the whole of one with varying noise."""
    readers = {saved.VERSION: saved.state_from_json, saved.VARYING_VERSION: _from_json}
    return saved.read_document(path, readers)


def write_fit(fit: VaryingFit, path: str | Path) -> None:
    noise, components = fit.noise, fit.components
    basis, upper = components.basis, np.triu_indices(len(fit.features.names))
    content = {
        "noise": {
            "features": noise.features.to_json(),
            "ranges": dict(noise.ranges),
            "summary": saved.summary_to_json(noise.summary),
        },
        "basis": {key: getattr(basis, key).tolist() for key in ("origin", "matrix", "dual")},
        "draws": {
            "scales": fit.scales.tolist(),
            "limits": noise.limits.tolist(),
            "centres": components.centres.tolist(),
            "roots": components.roots[:, *upper].tolist(),
        },
        "warnings": list(fit.warnings),
    }
    saved.write_document(saved.state_to_json(fit.state) | content, saved.VARYING_VERSION, path)


def _from_json(document: Document) -> VaryingFit:
    state, noise, draws = saved.state_from_json(document), document["noise"], document["draws"]
    features, ranges = (
        Features.from_json(noise["features"]),
        saved.ranges_from_json(noise["ranges"]),
    )
    count, size, noise_size = len(draws["scales"]), len(state.features.names), len(features.names)
    if set(ranges) != set(features.numeric_columns):
        raise ValueError("its ranges do not belong to its noise formula.")
    learns_tau = PRIOR_SD in state.spec.learned_scales
    scales = array_from_json(draws, "scales", count, noise_size + learns_tau)

    upper, roots = np.triu_indices(size), np.zeros((count, size, size))
    roots[:, *upper] = array_from_json(draws, "roots", count, len(upper[0]))
    basis = Basis(
        origin=array_from_json(document["basis"], "origin", size),
        matrix=array_from_json(document["basis"], "matrix", size, size),
        dual=array_from_json(document["basis"], "dual", size, size),
    )
    return VaryingFit(
        state=state,
        noise=Noise(
            features=features,
            summary=saved.summary_from_json(noise["summary"], noise_size + 1),
            ranges=ranges,
            draws=scales[:, :noise_size],
            limits=array_from_json(draws, "limits", count, 2),
        ),
        scales=scales,
        components=Components(basis, array_from_json(draws, "centres", count, size), roots),
        warnings=tuple(map(str, document["warnings"])),
    )
