"""From a column of cells to its values. It knows nothing of `formats`.

`detection` decides a column's `Convention` once, from `examples` of every form of cell in the whole
column. `reading` applies it to any block, and `remarks` tells the user.
"""
