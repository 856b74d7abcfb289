"""The route that starts from a model's density: the plain PyMC model, and NUTS.

`plain` is the model as one would write it. `collapsed` is the fast sampler, which is handed the
density of θ alone. `nuts` runs either. This package never imports `analytic` or `integrate`.
"""
