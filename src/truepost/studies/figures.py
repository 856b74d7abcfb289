"""What a script's figure needs beyond the report's style."""

import io
from pathlib import Path

from matplotlib import pyplot as plt
from matplotlib.figure import Figure, SubFigure
from PIL import Image


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette, which keeps it small, and close the figure."""
    rendered = io.BytesIO()
    figure.savefig(rendered, format="png", dpi=130)
    plt.close(figure)
    Image.open(rendered).convert("RGB").quantize(256).save(path, optimize=True)
    print(f"Wrote {path}")


def shared_legend(figure: Figure | SubFigure, columns: int = 5) -> None:
    """Put one legend under all the panels, with each label once."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
