"""Takes out the noise that floating-point arithmetic leaves in a chart's numbers."""

import math
import sys
from typing import Any

import numpy

# How far arithmetic may have moved a number, as a share of the largest that went into it.
_NOISE = 16 * sys.float_info.epsilon


def tidy(values: Any, *, scale: float | None = None, digits: int = 10) -> list[float | None]:
    """Returns 0.3 for 0.30000000000000004, and None for NaN and infinity, which JSON lacks.

    A number changes only if it lies within noise of a much shorter one, so 1/3 keeps every digit.
    `scale` is the size of the numbers that these were computed from, by default each one's own, and
    "shorter" means that it has at most `digits` at that scale.
    """
    numbers = numpy.asarray(values, dtype=float).tolist()
    return [
        _tidy(n, max(abs(n), scale or 0), digits) if math.isfinite(n) else None for n in numbers
    ]


def magnitude(values: Any) -> float:
    """Returns the size of the largest finite value."""
    sizes = numpy.abs(numpy.asarray(values, dtype=float))
    return float(sizes[numpy.isfinite(sizes)].max(initial=0))


def angle_between(start: float, end: float) -> float:
    """A pie's angles are running sums, and may be in single precision."""
    angle = float(end - start)
    # Equal shares would otherwise differ in their last digits.
    return round(angle, 2 if abs(round(angle, 2) - angle) < 3e-5 else 10)


def _tidy(number: float, scale: float, digits: int) -> float:
    if number.is_integer() or float(f"{number:.12g}") == number:
        return number + 0.0  # not -0.0
    if (single := numpy.float32(number)).item() == number:  # it was plotted with single precision
        return float(str(single))
    for size in scale, abs(number):
        short = round(number, digits - 1 - math.floor(math.log10(size)))
        if abs(short - number) <= _NOISE * size:
            return short + 0.0
    return number
