"""Read a table as people really save it, in blocks, however long it is.

`formats` and `layout` find the table in a file and split it into cells of text. `conventions`
decides how each needed column is written, from all its cells or from the `witnesses` of a long
one. `columns` then applies that decision to every block. Each reports what it detected through a
`say` function.
"""
