"""The posterior of a PyMC model, from its graph: exact by `derive`, or else by `reference`.

Start at `derivation`, whose steps are these:

1. `reading` holds the model's shapes, data and density, if its `distributions` have one.
2. `block` turns the density into `expressions`, and the `rules` prove which variables enter them
   affinely. Those are the Gaussian *block* x, and the others are the *scalars* θ.
3. `system` writes the block as one least-squares problem for each θ, out of `forms`. `levels` and
   `least_squares` solve it.
4. `integrate` does the integral over θ, and `result` makes a posterior of its nodes.
5. The `guards` refuse what would be a wrong answer.

With too many scalars, they are importance-sampled in the model's `space` instead. Either way
the result gives a `prediction` at `new_data`.

It may import `integrate` and `posterior`, never `analytic`.
"""

from truepost.graph.derivation import derive, reference
from truepost.graph.limits import UnsupportedModel

__all__ = ["UnsupportedModel", "derive", "reference"]
