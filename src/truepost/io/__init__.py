"""Saved fits and traces. It may import `analytic` and what lies below, and never PyMC."""
