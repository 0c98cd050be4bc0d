"""Finds the names that a chart's series, bars and slices go by."""

from typing import Any

from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D


def own_label(artist: Any) -> str | None:
    """Returns the label that was given to an artist, unless a legend would leave that out."""
    label = str(artist.get_label() or "_")
    return None if label.startswith("_") else label


def name_all(axes: Any, marks: list[Any], labels: list[str | None]) -> list[str | None]:
    """Fills the gaps in the labels of marks from the legends.

    A legend that is given its texts, as seaborn's are, keeps no link to what they stand for. So its
    entries are matched by their looks, as a reader does, and in order among those that look alike.
    """
    names = list(labels)
    entries = [(look, text) for look, text in _entries(axes) if text not in labels]
    for compared in slice(None), slice(1):  # all of a look, then only its colour
        for i, mark in enumerate(marks):
            if names[i] is None and entries and (look := _look(mark)[compared]):
                match = next((entry for entry in entries if entry[0][compared] == look), None)
                if match is not None:
                    entries.remove(match)
                    names[i] = match[1]
    return names


def _entries(axes: Any) -> list[tuple[tuple[object, ...], str]]:
    legends = [child for child in axes.get_children() if isinstance(child, Legend)]
    return [
        (_look(handle), text.get_text())
        for legend in legends or axes.figure.legends
        # The second name is that of matplotlib 3.6.
        for handle, text in zip(
            getattr(legend, "legend_handles", None) or getattr(legend, "legendHandles", ()),
            legend.get_texts(),
            strict=False,
        )
    ]


def _look(artist: Any) -> tuple[object, ...]:
    """Returns a colour and then other styles, or nothing for an artist with several colours."""
    if isinstance(artist, Line2D):
        return to_hex(artist.get_color()), artist.get_linestyle(), str(artist.get_marker())
    if not hasattr(artist, "get_hatch"):  # neither a patch nor a collection
        return ()
    for colours in artist.get_facecolor(), artist.get_edgecolor():
        rgba = to_rgba_array(colours)
        if len(shown := rgba[rgba[:, 3] > 0, :3]):
            return (to_hex(shown[0]), artist.get_hatch()) if (shown == shown[0]).all() else ()
    return ()
