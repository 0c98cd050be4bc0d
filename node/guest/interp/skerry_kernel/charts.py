"""Describes a matplotlib figure as E2B's SDKs read charts. Imported with the first figure."""

from contextlib import suppress
from typing import Any

import numpy
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.container import ErrorbarContainer, StemContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge

from .axis import Axis, spread
from .bars import find_bars
from .boxes import find_boxes
from .legends import name_all, own_label
from .rounding import angle_between, magnitude, tidy

Chart = dict[str, object]

# For a whole figure. More are sampled evenly.
_MAX_AXES = 64
_MAX_POINTS = 20_000
# What a series, a bar, a slice or a box costs, in points.
_ELEMENT_POINTS = 10
# Those of a pie's texts that are searched for each slice's label.
_MAX_TEXTS = 100

_SUMMARY = "min", "first_quartile", "median", "third_quartile", "max"


def describe_figure(figure: Any) -> Chart | None:
    plots = [ax for ax in figure.axes if _is_plot(ax)]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if not plots:
        return None
    shown = plots[:_MAX_AXES]
    charts = [_Plot(axes, _MAX_POINTS // len(shown)).describe() for axes in shown]
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    chart: Chart = {"type": "superchart", "title": title, "elements": charts}
    return chart | {"sampled": True} if len(shown) < len(plots) else chart


def _is_plot(axes: Any) -> bool:
    """Leaves out colour bars, and axes that were turned off to make room for a legend or a text."""
    if not axes.get_visible() or hasattr(axes, "_colorbar"):
        return False
    has_lines = any(len(line.get_xydata()) for line in axes.lines)
    return bool(axes.axison or has_lines or axes.patches or axes.collections or axes.images)


class _Plot:
    """One pair of axes."""

    def __init__(self, axes: Any, points: int) -> None:
        self._axes = axes
        self._points = points
        self._sampled = False

    def describe(self) -> Chart:
        axes = self._axes
        chart = None
        if axes.name == "rectilinear":
            with suppress(Exception):  # its neighbours may still be read
                chart = self._pie() or self._bars() or self._boxes() or self._series()
        title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
        if chart is None:
            return {"type": "unknown", "title": title, "elements": []}
        return chart | {"title": title} | ({"sampled": True} if self._sampled else {})

    def _is_data(self, artist: Any, transform: Any) -> bool:
        """Leaves out guides such as axhline, and what is there only for a legend."""
        if not artist.get_visible() or not transform.contains_branch(self._axes.transData):
            return False
        return bool(numpy.isfinite(_positions(artist)).all(axis=1).any())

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
        named = name_all(self._axes, wedges, [own_label(w) for w in wedges])
        labels = [name or self._beside(w) for name, w in zip(named, wedges, strict=True)]
        angles = tidy([angle_between(w.theta1, w.theta2) for w in wedges])
        slices = [
            {"label": label or "", "angle": angle, "radius": radius}
            for label, angle, radius in zip(
                labels, angles, tidy([w.r for w in wedges]), strict=True
            )
        ]
        return {"type": "pie", "elements": slices}

    def _beside(self, wedge: Any) -> str | None:
        """Returns the text that pie_label has put outside a slice."""
        middle = numpy.radians((wedge.theta1 + wedge.theta2) / 2)
        for text in self._axes.texts[:_MAX_TEXTS]:
            offset = complex(*numpy.subtract(text.get_unitless_position(), wedge.center))
            is_in_line = abs(offset - abs(offset) * numpy.exp(1j * middle)) < 1e-6
            if is_in_line and abs(offset) > wedge.r and text.get_text():
                return str(text.get_text())
        return None

    def _bars(self) -> Chart | None:
        groups = self._elements(find_bars(self._axes))
        if not groups:
            return None
        x, y, captions = self._orient(groups[0].horizontal)
        names = name_all(self._axes, [g.artist for g in groups], [g.label for g in groups])
        share = _fair_share([len(g.values) for g in groups], self._points // _ELEMENT_POINTS)
        elements = []
        for i, (group, name) in enumerate(zip(groups, names, strict=True)):
            chosen = self._sample(len(group.values), share)
            labels = x.names(group.centres[chosen])
            # Matplotlib gets a bar's length by adding it to a base, and taking that off again.
            values = y.numbers(group.values[chosen], digits=13, scale=magnitude(group.bases))
            own = [own_label(group.bars[j]) if group.bars else None for j in chosen]
            if group.artist is None and name is None:
                own = name_all(self._axes, [group.bars[j] for j in chosen], own)
            elements += [
                {"label": label, "group": own_name or name or f"Group {i}", "value": value}
                for label, own_name, value in zip(labels, own, values, strict=True)
            ]
        return {"type": "bar", **captions, "elements": elements}

    def _boxes(self) -> Chart | None:
        # A line that is hidden still has its part of the summary.
        data = self._axes.transData
        lines = [line for line in self._axes.lines if line.get_transform().contains_branch(data)]
        for horizontal in False, True:
            if boxes := self._elements(find_boxes(lines, horizontal=horizontal)):
                break
        else:
            return None
        x, y, captions = self._orient(horizontal)
        elements = []
        for box in boxes:
            chosen = self._sample(len(box.outliers), self._points // len(boxes))
            summary = dict(zip(_SUMMARY, y.numbers(box.summary), strict=True))
            outliers = y.numbers(box.outliers[chosen])
            elements.append({"label": x.name_beside(box.position), **summary, "outliers": outliers})
        return {"type": "box_and_whisker", **captions, "elements": elements}

    def _series(self) -> Chart | None:
        """Describes lines and scattered points, as whichever was drawn first."""
        axes = self._axes
        if axes.images or any(isinstance(collection, QuadMesh) for collection in axes.collections):
            return None
        wanted = self._marks()
        drawn = self._elements([artist for artist in axes.get_children() if artist in wanted])
        if not drawn:
            return None

        x, y, captions = self._orient(horizontal=False)
        is_line = _is_stroked(drawn[0])
        labels = name_all(axes, drawn, [wanted[artist] for artist in drawn])
        series = [_positions(artist) for artist in drawn]
        share = _fair_share([len(positions) for positions in series], self._points)
        elements = []
        for i, (label, positions) in enumerate(zip(labels, series, strict=True)):
            positions = positions[self._sample(len(positions), share)]
            points = list(zip(x.values(positions[:, 0]), y.values(positions[:, 1]), strict=True))
            name = label or f"{'Line' if is_line else 'Group'} {i}"
            elements.append({"label": name, "points": points})
        kind = "line" if is_line else "scatter"
        return {"type": kind, **captions, **x.ticks("x"), **y.ticks("y"), "elements": elements}

    def _marks(self) -> dict[Any, str | None]:
        """Returns the artists that stand for data, with their labels."""
        axes = self._axes
        marks = [line for line in axes.lines if self._is_data(line, line.get_transform())]
        for dots in axes.collections:
            if isinstance(dots, PathCollection) and self._is_data(
                dots, dots.get_offset_transform()
            ):
                marks.append(dots)
        wanted = {mark: own_label(mark) for mark in marks}
        for container in axes.containers:
            if isinstance(container, ErrorbarContainer):
                line, decorations, _ = container.lines
            elif isinstance(container, StemContainer):
                line, decorations = container.markerline, (container.baseline,)
            else:
                continue
            if line in wanted:
                wanted[line] = own_label(container)
            for decoration in decorations:
                wanted.pop(decoration, None)
        return wanted


def _is_stroked(artist: Any) -> bool:
    if not isinstance(artist, Line2D):
        return False
    return artist.get_linestyle() != "None" and artist.get_linewidth() > 0


def _positions(artist: Any) -> Any:
    positions = artist.get_xydata() if isinstance(artist, Line2D) else artist.get_offsets()
    return numpy.ma.filled(numpy.ma.asarray(positions, dtype=float), numpy.nan).reshape(-1, 2)


def _fair_share(sizes: list[int], total: int) -> int:
    """Returns how much each may have of total, when the small leave the rest to the large."""
    for i, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - i)):
            return share
        total -= size
    return max(sizes)
