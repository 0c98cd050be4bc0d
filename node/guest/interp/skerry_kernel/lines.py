"""Builds the JSON lines that clients read. All are ASCII."""

import os
from base64 import b64encode
from collections.abc import Mapping
from json import JSONEncoder, loads
from traceback import TracebackException

import IPython

from .channel import MAX_MESSAGE_BYTES

_MAX_ERROR_CHARS = 256 << 10
_MAX_RESULT_BYTES = MAX_MESSAGE_BYTES - len("line \n")

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/chart": "chart",
    "e2b/data": "data",
}

_KERNEL_DIR = os.path.dirname(__file__)
_IPYTHON_DIR = os.path.dirname(IPython.__file__) + os.sep


class ResultTooLarge(Exception):
    """A result does not fit in one message."""

    __module__ = "builtins"  # tracebacks then give the bare name


def _to_json_type(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if callable(to_list := getattr(value, "tolist", None)):  # numpy's arrays and scalars
        return to_list()
    return str(value)


_encode = JSONEncoder(separators=(",", ":"), default=_to_json_type, allow_nan=False).encode
_encode_with_nan = JSONEncoder(default=_to_json_type).encode


def count_line(count: int) -> str:
    return f'{{"type":"number_of_executions","execution_count":{count}}}'


def result_line(bundle: Mapping[str, object], *, is_main: bool) -> str:
    """Describes a value, given its representations by MIME type."""
    result: dict[str, object] = {"type": "result", "is_main_result": is_main}
    extra = {}
    for mime, value in bundle.items():
        if mime in _FIELDS:
            result[_FIELDS[mime]] = value
        else:
            extra[mime] = value
    if extra:
        result["extra"] = extra
    text = result.get("text")
    if isinstance(text, str) and len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]

    try:
        line = _encode(result)
    except ValueError:  # JSON has no NaN or infinity; they become null
        line = _encode(loads(_encode_with_nan(result), parse_constant=lambda _: None))
    if len(line) > _MAX_RESULT_BYTES:
        raise ResultTooLarge(
            f"the result takes {len(line)} bytes, and the limit is {MAX_MESSAGE_BYTES >> 20} MiB; "
            "write it to a file and download that"
        )
    return line


def error_line(error: BaseException) -> str:
    try:
        value = str(error)
    except BaseException:
        value = "<exception str() failed>"
    return _encode(
        {
            "type": "error",
            "name": _clip(type(error).__name__),
            "value": _clip(value),
            "traceback": _clip(format_traceback(error)),
        }
    )


def format_traceback(error: BaseException) -> str:
    """Formats error as Python does, without the frames that only ran the cell."""
    try:
        report = TracebackException.from_exception(error)
        frames = [frame for frame in report.stack if not frame.filename.startswith(_KERNEL_DIR)]
        while frames and frames[0].filename.startswith(_IPYTHON_DIR):
            del frames[0]
        report.stack[:] = frames
        return "".join(report.format())
    except BaseException:  # formatting runs the exception's own code
        return f"{type(error).__name__}: <traceback could not be formatted>\n"


def _clip(text: str) -> str:
    if len(text) <= _MAX_ERROR_CHARS:
        return text
    half = _MAX_ERROR_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
