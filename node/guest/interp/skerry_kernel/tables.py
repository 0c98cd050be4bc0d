"""Describes a DataFrame as a list of values for each column."""

import datetime
import decimal
import math
import sys
from typing import Any

_MAX_CELLS = 20_000


class _TooLarge(Exception):
    pass


def describe_frame(frame: Any, max_chars: int) -> dict[str, object] | None:
    """Returns None for a large frame, since a part could be taken for the whole."""
    rows, columns = frame.shape
    if max(rows, 20) * columns > _MAX_CELLS:  # a column costs as much as many cells
        return None
    converter = _Converter(max_chars)
    data: dict[str, object] = {}
    try:
        for label, column in frame.items():
            name = unique = str(label)
            repeats = 0
            while unique in data:
                repeats += 1
                unique = f"{name}.{repeats}"
            data[unique] = [converter.convert(value) for value in column.tolist()]
    except _TooLarge:
        return None
    return data


class _Converter:
    """Turns values into JSON's types, until they would fill max_chars."""

    def __init__(self, max_chars: int) -> None:
        self._room = max_chars
        self._pandas = sys.modules["pandas"]

    def convert(self, value: Any) -> object:
        self._spend(len(value) if isinstance(value, str | bytes) else 16)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float | decimal.Decimal):
            return float(value) if math.isfinite(value) else None
        if value is self._pandas.NA or value is self._pandas.NaT:
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, dict):
            return {str(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return [self.convert(item) for item in value]
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            self._spend(value.size)
            return self.convert(value.tolist())
        return self.convert(str(value))

    def _spend(self, chars: int) -> None:
        self._room -= chars
        if self._room < 0:
            raise _TooLarge
