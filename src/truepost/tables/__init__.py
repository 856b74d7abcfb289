"""From any file or frame to typed blocks of rows. It imports only the lowest layers.

These modules are the door:

- `files.open_files` takes paths and `options.TableOptions`. One `scan` decides how each needed
  column is written. The files then give `Parts`, or are copied out with results beside each row.
- `parts.Parts` is a table as blocks of rows, each a DataFrame, to map over and add up. `cluster`
  does that with Dask, and `sample` draws rows on the way.
- `frames` takes a table that is already in memory, and `held` tells what its columns hold.
  `codes` refuses the numbers in it that may mean missing.
- `names` finds a column by its name, `kinds` says what one can hold and how it is written,
  `streams` turns a path into bytes and bytes into text, and `writing` writes results as CSV.

The rest is plumbing, which nothing outside imports: `formats/` splits a file into `cells`,
`conventions/` reads those as numbers, dates and levels, and `typed` guards what has a type already.
This file imports nothing, so that the command line can take `options` without loading pandas.
"""
