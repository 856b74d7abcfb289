"""PyMC models, NUTS and predictive draws. Nothing here knows the closed-form posterior."""
