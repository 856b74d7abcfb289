"""The one model, whose parts are its prior blocks, its noise, any correlation, and its family.

    x ~ N(m, P(θ)⁻¹)        y ~ N(Ax, R(θ))

x holds all the weights, the groups' effects included. Each part owns its columns, its `Share` of
θ, its piece of the plain PyMC model, and what it saves. Start with `parts`, which says what a part
must answer, and then read `smooth`, which is a short example. `whole` lists them all.
"""

from truepost.model.whole import Model

__all__ = ["Model"]
