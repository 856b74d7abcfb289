"""Read a table as people really save it, in two steps.

`read_cells` finds the table in a file and splits it into cells of text. `to_frame` then reads
just the columns that are needed, each as the kind that is needed. Both report what they detected
through a `say` function.
"""

from truepost.io.tables.cells import Cells
from truepost.io.tables.columns import to_frame
from truepost.io.tables.reading import read_cells

__all__ = ["Cells", "read_cells", "to_frame"]
