"""What effects read of the parts that `Features` keeps to itself."""

from collections.abc import Iterator, Mapping

from truepost.features import Features
from truepost.features.interface import Basis
from truepost.features.layout import Block


def states_of(features: Features) -> Mapping[str, Basis]:
    return features._states


def blocks_of(features: Features) -> Iterator[tuple[Block, slice]]:
    """Each block, with its place among the design's columns."""
    return ((block, slice(own.start, own.stop)) for block, own in features._columns())
