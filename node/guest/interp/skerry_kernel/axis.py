"""Turns positions on a matplotlib axis back into what was plotted."""

import datetime
import re
import sys
from functools import cached_property
from typing import Any

import numpy
from matplotlib import dates, ticker
from matplotlib.category import UnitData

from .rounding import magnitude, tidy

Value = float | str | None

_MAX_TICKS = 1000
_UNIT = re.compile(r"\s\(([^()]+)\)|\[([^\[\]]+)\]")


def spread(count: int, limit: int) -> Any:
    """Returns at most limit of count indexes, evenly from the first to the last."""
    return numpy.linspace(0, count - 1, min(count, limit)).round().astype(int)


class Axis:
    def __init__(self, axis: Any) -> None:
        self._axis = axis
        # The attribute is deprecated where there is the method.
        converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        kinds = " ".join(kind.__name__ for kind in type(converter).__mro__)
        self._has_dates = "DateConverter" in kinds
        # Pandas plots regular series against the numbers of their periods.
        self._period = getattr(axis, "freq", None) if "PeriodConverter" in kinds else None
        self._categories: dict[float, str] = {}
        if isinstance(axis.units, UnitData):
            mapping = axis.units._mapping
            self._categories = {position: str(name) for name, position in mapping.items()}

    def caption(self, prefix: str) -> dict[str, object]:
        label = self._axis.get_label_text()
        units = _UNIT.findall(label)
        return {
            f"{prefix}_label": label or None,
            f"{prefix}_unit": "".join(units[-1]) if units else None,
        }

    def ticks(self, prefix: str) -> dict[str, object]:
        positions, labels = self._ticks
        chosen = spread(len(positions), _MAX_TICKS)
        positions = positions[chosen]
        scale = "categorical" if self._categories else self._axis.get_scale()
        ticks = self._dates(positions) if self._has_dates else self.numbers(positions, digits=13)
        return {
            f"{prefix}_ticks": ticks,
            f"{prefix}_tick_labels": [labels[i] for i in chosen],
            f"{prefix}_scale": "datetime" if self._has_dates else scale,
        }

    def numbers(self, positions: Any, *, digits: int = 10, scale: float = 0) -> list[float | None]:
        """Returns them without noise. Only on a linear axis is a tiny number noise beside large ones."""
        if self._axis.get_scale() == "linear":
            scale = max(scale, magnitude(positions))
        return tidy(positions, scale=scale, digits=digits)

    def values(self, positions: Any) -> list[Value]:
        """Returns numbers, dates or categories."""
        if self._has_dates:
            return self._dates(positions)
        return [
            at if at is None else self._categories.get(at, at) for at in self.numbers(positions)
        ]

    def names(self, positions: Any) -> list[str]:
        """Returns the labels of one group's bars, which may stand beside their ticks."""
        ticks, labels = self._ticks
        found: list[str | None] = [None] * len(positions)
        if isinstance(self._axis.get_major_locator(), ticker.FixedLocator):
            found = _nearest(positions, ticks, labels)
        if self._categories:
            names = _nearest(positions, list(self._categories), list(self._categories.values()))
            found = [label or name for label, name in zip(found, names, strict=True)]
        return [
            label or (f"{value:.12g}" if isinstance(value, float) else value or "")
            for label, value in zip(found, self.values(positions), strict=True)
        ]

    def name_beside(self, position: float) -> str:
        """Returns the label of a box, of which several may share a tick."""
        return self.names(numpy.array([position]))[0]

    @cached_property
    def _ticks(self) -> tuple[Any, list[str]]:
        positions = numpy.asarray(self._axis.get_majorticklocs(), dtype=float)
        labels = self._axis.get_major_formatter().format_ticks(positions)
        return positions, [str(label) for label in labels]

    def _dates(self, positions: Any) -> list[Value]:
        """Returns times in ISO 8601. Those that had a zone are in UTC."""
        known = numpy.isfinite(positions)
        positions = numpy.where(known, positions, 0)
        if self._period is not None:
            arrays = sys.modules["pandas"].arrays
            kind = sys.modules["pandas"].PeriodDtype(self._period)
            periods = arrays.PeriodArray(positions.round().astype("int64"), dtype=kind)
            times = periods.to_timestamp().to_numpy()
        else:
            elapsed = (positions * 86_400_000).round().astype("timedelta64[ms]")
            times = numpy.datetime64(dates.get_epoch()) + elapsed
        zone = "Z" if isinstance(self._axis.units, datetime.tzinfo) else ""
        texts = numpy.datetime_as_string(times, unit="ms").tolist()
        return [
            text.removesuffix(".000") + zone if is_known else None
            for text, is_known in zip(texts, known, strict=True)
        ]


def _nearest(positions: Any, ticks: Any, labels: list[str]) -> list[str | None]:
    """Returns for each position the label of the tick that stands for it, if any."""
    ticks = numpy.asarray(ticks, dtype=float)
    if not len(ticks):
        return [None] * len(positions)
    nearest = [numpy.abs(ticks - at).argmin() for at in positions]
    gaps = numpy.diff(numpy.unique(ticks))
    reach = gaps.min() / 2 if len(gaps) else 0.5
    # Where bars outnumber ticks, as in a histogram, a tick names only the bar that is on it.
    if len(set(nearest)) < len(numpy.unique(positions)):
        reach *= 1e-9
    return [
        labels[i] if abs(ticks[i] - at) < reach else None
        for i, at in zip(nearest, positions, strict=True)
    ]
