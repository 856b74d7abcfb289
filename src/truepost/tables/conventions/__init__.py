"""From a column of cells to its values. It knows nothing of `formats`.

A `Convention` says how a column is written, and reads any block of it. `detection` decides it once,
from `examples` of every form of cell in the whole column, and `remarks` tells the user.
"""
