"""Finds bars, and the histograms that are drawn as outlines."""

from dataclasses import dataclass
from typing import Any

import numpy
from matplotlib.container import BarContainer
from matplotlib.patches import Polygon, StepPatch

from .legends import own_label


@dataclass
class Group:
    """The bars of one call."""

    artist: Any  # one that looks as they all do, or None if their colours differ
    label: str | None
    horizontal: bool
    centres: Any
    bases: Any
    values: Any
    # Empty, unless each bar is an artist that may have a label of its own.
    bars: tuple[Any, ...] = ()


def find_bars(axes: Any) -> list[Group]:
    groups = [_rectangles(c) for c in axes.containers if isinstance(c, BarContainer) and len(c)]
    if groups:
        return groups
    # A histogram adds its outlines from the last to the first.
    outlines = [_outline(patch) for patch in axes.patches[::-1] if type(patch) is Polygon]
    stairs = [_stairs(patch) for patch in axes.patches if isinstance(patch, StepPatch)]
    return [group for group in outlines if group is not None] + stairs


def _rectangles(container: Any) -> Group:
    horizontal = container.orientation == "horizontal"
    boxes = numpy.array([(*bar.get_xy(), bar.get_width(), bar.get_height()) for bar in container])
    starts, bases, widths, values = boxes.astype(float).T[
        [1, 0, 3, 2] if horizontal else slice(None)
    ]
    label = own_label(container)
    if label is None and not any(own_label(bar) for bar in container[1:]):
        label = own_label(container[0])  # a histogram gives its label to its first bar
    first = container[0]
    artist = (
        first if all(bar.get_facecolor() == first.get_facecolor() for bar in container) else None
    )
    return Group(artist, label, horizontal, starts + widths / 2, bases, values, tuple(container))


def _stairs(patch: Any) -> Group:
    tops, edges, base = patch.get_data()
    bases = numpy.broadcast_to(0 if base is None else base, tops.shape)
    horizontal = patch.orientation == "horizontal"
    return Group(patch, own_label(patch), horizontal, _middles(edges), bases, tops - bases)


def _outline(patch: Any) -> Group | None:
    """Reads the corners of Axes.hist: up from the base, along the bins, and if filled back below."""
    corners = patch.get_xy()
    for horizontal in False, True:
        along, across = corners.T[:: -1 if horizontal else 1]
        count = along.argmax() // 2
        edges = along[: 2 * count + 2 : 2]
        tops = across[1 : 2 * count + 1 : 2]
        is_staircase = (
            count >= 2  # and not a rectangle
            and numpy.all(numpy.diff(edges) > 0)
            and numpy.array_equal(edges, along[1 : 2 * count + 2 : 2])
            and numpy.array_equal(tops, across[2 : 2 * count + 2 : 2])
        )
        if is_staircase:
            bases = across[2 * count + 1 : 4 * count + 1 : 2][::-1]
            if len(bases) < count:
                bases = numpy.zeros(count)
            return Group(patch, own_label(patch), horizontal, _middles(edges), bases, tops - bases)
    return None


def _middles(edges: Any) -> Any:
    return (edges[:-1] + edges[1:]) / 2
