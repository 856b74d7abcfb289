"""What a fit keeps of its rows. Summaries add, so a table can be read in parts, or updated.

Start with `summary`. `level_sums` is what groups add to it, `cross_products` is the quick way to
one, and `extrapolation` tells from one whether a new row is like the fitted rows.
"""
