"""From a column of cells to its values. It knows nothing of `formats`.

`examples` keeps a cell of every form in the whole column. From those, `detection` decides the
column's `Convention` once. `reading` applies it to any block, and says what the user should know.
"""
