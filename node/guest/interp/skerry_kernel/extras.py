"""Adds E2B's `chart` to the results that are figures, and `data` to those that are tables."""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.core.interactiveshell import InteractiveShell

_MAX_BYTES = 4 << 20


def _chart(figure: Any) -> object:
    from .charts import describe_figure

    return describe_figure(figure)


def _data(frame: Any) -> object:
    from .tables import describe_frame

    return describe_frame(frame, _MAX_BYTES)


class _Extra(BaseFormatter):
    """Describes one class of a library, without importing that, and never fails.

    A printer registered for the class would not do: IPython drops all of a
    figure's whenever it sets matplotlib up.
    """

    library: str
    class_name: str
    describe: Callable[[Any], object]

    def __call__(self, value: object) -> object:
        kind = getattr(sys.modules.get(self.library), self.class_name, None)
        if not isinstance(kind, type) or not issubclass(type(value), kind):
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                description = self.describe(value)
            return description if len(json.dumps(description)) <= _MAX_BYTES else None
        except Exception:
            return None


def register_formatters(shell: InteractiveShell) -> None:
    display: Any = shell.display_formatter
    for mime, library, class_name, describe in (
        ("e2b/chart", "matplotlib.figure", "Figure", _chart),
        ("e2b/data", "pandas", "DataFrame", _data),
    ):
        extra = _Extra(parent=display)
        extra.library, extra.class_name, extra.describe = library, class_name, describe
        display.formatters[mime] = extra
