"""From any file or frame to typed blocks of rows. It imports only the lowest layers.

A table in memory needs few of these modules:

- `frames` takes it and drops its incomplete rows, `names` finds its columns, and `codes` refuses
  the numbers in them that may mean missing.

Files take this way, which starts at `files.open_files`:

- `streams` turns paths into bytes and text, and `formats/` splits those into `cells`.
- `conventions/` decides how each column is written, from what `literals` knows of numbers and
  dates and from the user's `options`. `kinds` has the types for that.
- The result is `parts.Parts`: blocks of rows, each a DataFrame, to map over and add up. `cluster`
  does that with Dask, and `passes` drops the incomplete rows and draws a sample on the way.
- `writing` copies the rows out as CSV, with results beside them.

This file imports nothing, so that the command line can take `options` without loading pandas.
"""
