"""From a file to blocks of cells. Start at `file`. It knows nothing of `conventions`.

`delimited`, `workbooks` and `parquet` are the formats. `margins` tells the data from the titles,
notes and totals around them.
"""
