"""The part of JSON Schema that annotations can say: derives it, and checks values against it."""

import inspect
import types
import typing
from collections import abc
from typing import Any

Schema = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_KINDS = {**_SCALARS, list: "array", dict: "object"}


def derive(annotation: Any, within: tuple[Any, ...] = ()) -> Schema:
    """Raises TypeError for a type that no JSON value has, such as datetime or a dataclass."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if annotation in (Any, object, inspect.Parameter.empty, *within) or isinstance(
        annotation, str | typing.ForwardRef | typing.TypeVar
    ):
        return {}
    if annotation is None or origin in _SCALARS:
        return {"type": _SCALARS[type(None) if annotation is None else origin]}
    if origin is typing.Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return derive(arguments[0], within) | ({"description": notes[0]} if notes else {})
    if origin in (typing.Required, typing.NotRequired):
        return derive(arguments[0], within)
    if origin is typing.Literal and all(type(value) in _SCALARS for value in arguments):
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [derive(choice, within) for choice in arguments]}
    if origin in _LISTS:
        return {"type": "array", "items": derive(arguments[0] if arguments else Any, within)}
    if origin in _MAPS and (not arguments or arguments[0] in (str, Any)):
        values = derive(arguments[1] if arguments else Any, within)
        return {"type": "object", "additionalProperties": values}
    if hasattr(annotation, "__required_keys__"):  # a TypedDict, of typing or typing_extensions
        fields = typing.get_type_hints(annotation, include_extras=True).items()
        properties = {name: derive(field, (*within, annotation)) for name, field in fields}
        required = [name for name in properties if name in annotation.__required_keys__]
        return {"type": "object", "properties": properties, "required": required}
    raise TypeError(f"JSON has no {inspect.formatannotation(annotation)}")


def check(value: Any, schema: Schema | bool, where: str) -> None:
    """Raises TypeError unless value fits. Keywords that derive never gives are passed over."""
    if isinstance(schema, bool):
        if not schema:
            raise TypeError(f"{where[:200]} is not expected")
        return
    kind = _KINDS[type(value)]
    wanted = schema.get("type", kind)
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if kind not in wanted and not (kind == "integer" and "number" in wanted):
        raise TypeError(f"{where} must be of type {' or '.join(wanted)}, and is of type {kind}")
    if "enum" in schema and not any(_same(value, choice) for choice in schema["enum"]):
        raise TypeError(f"{where} must be one of {schema['enum']}")
    if "anyOf" in schema:
        _check_any(value, schema["anyOf"], where)
    if kind == "array" and isinstance(items := schema.get("items"), dict):
        for i, item in enumerate(value):
            check(item, items, f"{where}[{i}]")
    if kind == "object":
        prefix = f"{where}." if where else ""
        others = schema.get("additionalProperties", True)
        for name, item in value.items():
            check(item, schema.get("properties", {}).get(name, others), prefix + name)
        for name in schema.get("required", ()):
            if name not in value:
                raise TypeError(f"{prefix}{name} is required")


def _same(a: object, b: object) -> bool:
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def _check_any(value: Any, choices: list[Schema], where: str) -> None:
    reasons = []
    for choice in choices:
        try:
            return check(value, choice, where)
        except TypeError as error:
            reasons.append(str(error))
    raise TypeError("; or ".join(reasons))
