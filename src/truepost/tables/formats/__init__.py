"""From a file to blocks of cells. Start at `file`.

`delimited`, `workbooks` and `parquet` are the formats. `margins` and `totals` tell the data from
the titles and notes around them. Of `conventions`, these take only what a number looks like.
"""
