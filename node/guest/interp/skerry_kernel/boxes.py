"""Finds box plots, of which matplotlib keeps only the lines."""

from dataclasses import dataclass
from typing import Any

import numpy


@dataclass
class Box:
    position: float
    summary: tuple[float, float, float, float, float]  # from the lower whisker to the upper
    outliers: Any


def find_boxes(lines: list[Any], *, horizontal: bool) -> list[Box]:
    """Reads lines in the order of Axes.bxp: two whiskers, caps, median, mean and fliers."""
    # In these, the first column is the position and the second the value.
    shapes = [line.get_xydata()[:, :: -1 if horizontal else 1] for line in lines]
    starts = [i for i in range(len(shapes) - 1) if _are_whiskers(shapes[i], shapes[i + 1])]
    boxes = []
    for start, end in zip(starts, [*starts[1:], len(shapes)], strict=False):
        (position, first), (_, low) = shapes[start]
        (_, third), (_, high) = shapes[start + 1]
        across, outliers = [], numpy.empty(0)
        for shape in shapes[start + 2 : end]:
            if len(shape) == 2 and shape[0, 0] < position < shape[1, 0]:
                across.append(shape[0, 1])
            elif numpy.all(shape[:, 0] == position):
                # The mean's marker may lie outside too, but the fliers come after it.
                outside = shape[(shape[:, 1] < low) | (shape[:, 1] > high), 1]
                outliers = max(outside, outliers, key=len)
        if not across:
            return []
        median = across[2] if len(across) > 2 else across[0]
        boxes.append(Box(position, (low, first, median, third, high), outliers))
    return boxes


def _are_whiskers(lower: Any, upper: Any) -> bool:
    if len(lower) != 2 or len(upper) != 2:
        return False
    if not lower[0, 0] == lower[1, 0] == upper[0, 0] == upper[1, 0]:
        return False
    # Those of an empty box are NaN, and pass.
    return not (lower[1, 1] > lower[0, 1] or lower[0, 1] > upper[0, 1] or upper[0, 1] > upper[1, 1])
