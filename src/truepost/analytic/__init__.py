"""The closed form: algebra on the data, with NumPy and SciPy only."""
