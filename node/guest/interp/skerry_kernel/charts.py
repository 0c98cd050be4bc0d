"""Describes a matplotlib figure as E2B's SDKs read charts. Imported with the first figure."""

from contextlib import suppress
from typing import Any

import numpy
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge

from .axis import Axis, number, spread
from .boxes import find_boxes

Chart = dict[str, object]

# For a whole figure. More are sampled evenly.
_MAX_AXES = 64
_MAX_POINTS = 20_000
# What a series, a bar, a slice or a box costs, in points.
_ELEMENT_POINTS = 10

_SUMMARY = "min", "first_quartile", "median", "third_quartile", "max"


def describe_figure(figure: Any) -> Chart | None:
    plots = [ax for ax in figure.axes if ax.get_visible() and not hasattr(ax, "_colorbar")]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if not plots:
        return None
    shown = plots[:_MAX_AXES]
    charts = [_Plot(axes, _MAX_POINTS // len(shown)).describe() for axes in shown]
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    chart: Chart = {"type": "superchart", "title": title, "elements": charts}
    return chart | {"sampled": True} if len(shown) < len(plots) else chart


def _label(artist: Any) -> str | None:
    """Returns the label that a legend would show."""
    label = str(artist.get_label() or "_")
    return None if label.startswith("_") else label


class _Plot:
    """One pair of axes."""

    def __init__(self, axes: Any, points: int) -> None:
        self._axes = axes
        self._points = points
        self._sampled = False
        # This leaves out guides such as axhline.
        self._lines = [line for line in axes.lines if self._is_data(line, line.get_transform())]

    def describe(self) -> Chart:
        axes = self._axes
        chart = None
        if axes.name == "rectilinear" and not axes.images:
            with suppress(Exception):  # its neighbours may still be read
                chart = self._pie() or self._bars() or self._boxes() or self._series()
        title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
        if chart is None:
            return {"type": "unknown", "title": title, "elements": []}
        return chart | {"title": title} | ({"sampled": True} if self._sampled else {})

    def _is_data(self, artist: Any, transform: Any) -> bool:
        return bool(artist.get_visible() and transform.contains_branch(self._axes.transData))

    def _sample(self, count: int, limit: int) -> Any:
        self._sampled |= count > limit
        return spread(count, limit)

    def _elements(self, items: list[Any]) -> list[Any]:
        return [items[i] for i in self._sample(len(items), self._points // _ELEMENT_POINTS)]

    def _orient(self, horizontal: bool) -> tuple[Axis, Axis, Chart]:
        """Returns the axes of labels and of values, which a chart calls x and y."""
        x, y = Axis(self._axes.xaxis), Axis(self._axes.yaxis)
        if horizontal:
            x, y = y, x
        return x, y, x.caption("x") | y.caption("y")

    def _pie(self) -> Chart | None:
        wedges = self._elements([patch for patch in self._axes.patches if isinstance(patch, Wedge)])
        if not wedges:
            return None
        slices = [
            {"label": _label(w) or "", "angle": number(w.theta2 - w.theta1), "radius": number(w.r)}
            for w in wedges
        ]
        return {"type": "pie", "elements": slices}

    def _bars(self) -> Chart | None:
        groups = [c for c in self._axes.containers if isinstance(c, BarContainer) and len(c)]
        if not groups:
            return None
        horizontal = groups[0].orientation == "horizontal"
        # A histogram gives its label to its first bar.
        names = [_label(g) or _label(g[0]) or f"Group {i}" for i, g in enumerate(groups)]
        bars = self._elements([(bar, names[i]) for i, group in enumerate(groups) for bar in group])
        x, _, captions = self._orient(horizontal)
        centres, values = [], []
        for bar, _ in bars:
            if horizontal:
                centres.append(bar.get_y() + bar.get_height() / 2)
                values.append(bar.get_width())
            else:
                centres.append(bar.get_x() + bar.get_width() / 2)
                values.append(bar.get_height())
        labels = x.names(numpy.array(centres, dtype=float))
        elements = [
            {"label": label, "group": group, "value": number(value)}
            for label, (_, group), value in zip(labels, bars, values, strict=True)
        ]
        return {"type": "bar", **captions, "elements": elements}

    def _boxes(self) -> Chart | None:
        for horizontal in False, True:
            if boxes := self._elements(find_boxes(self._lines, horizontal=horizontal)):
                break
        else:
            return None
        x, _, captions = self._orient(horizontal)
        labels = x.names(numpy.array([box.position for box in boxes]))
        elements = []
        for label, box in zip(labels, boxes, strict=True):
            chosen = self._sample(len(box.outliers), self._points // len(boxes))
            summary = dict(zip(_SUMMARY, map(number, box.summary), strict=True))
            outliers = [number(value) for value in box.outliers[chosen]]
            elements.append({"label": label, **summary, "outliers": outliers})
        return {"type": "box_and_whisker", **captions, "elements": elements}

    def _series(self) -> Chart | None:
        """Describes lines and scattered points, as whichever was drawn first."""
        axes = self._axes
        if any(isinstance(collection, QuadMesh) for collection in axes.collections):
            return None
        wanted = {line: _label(line) for line in self._lines}
        for bars in axes.containers:
            if isinstance(bars, ErrorbarContainer):
                line, caps, _ = bars.lines
                if line in wanted:
                    wanted[line] = _label(bars)
                for cap in caps:
                    wanted.pop(cap, None)
        for dots in axes.collections:
            if isinstance(dots, PathCollection) and self._is_data(
                dots, dots.get_offset_transform()
            ):
                wanted[dots] = _label(dots)
        # Seaborn adds empty lines for its legends.
        drawn = [a for a in axes.get_children() if a in wanted and len(_positions(a))]
        if not (drawn := self._elements(drawn)):
            return None

        x, y, captions = self._orient(horizontal=False)
        is_line = isinstance(drawn[0], Line2D) and drawn[0].get_linestyle() != "None"
        share = _fair_share([len(_positions(artist)) for artist in drawn], self._points)
        elements = []
        for i, artist in enumerate(drawn):
            positions = _positions(artist)
            positions = positions[self._sample(len(positions), share)]
            positions = numpy.ma.filled(positions.astype(float), numpy.nan)
            points = list(zip(x.values(positions[:, 0]), y.values(positions[:, 1]), strict=True))
            label = wanted[artist] or f"{'Line' if is_line else 'Group'} {i}"
            elements.append({"label": label, "points": points})
        kind = "line" if is_line else "scatter"
        return {"type": kind, **captions, **x.ticks("x"), **y.ticks("y"), "elements": elements}


def _positions(artist: Any) -> Any:
    return artist.get_xydata() if isinstance(artist, Line2D) else artist.get_offsets()


def _fair_share(sizes: list[int], total: int) -> int:
    """Returns how much each may have of total, when the small leave the rest to the large."""
    for i, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - i)):
            return share
        total -= size
    return max(sizes)
