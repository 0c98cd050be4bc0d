"""Functions of this program's that a cell can call."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from e2b import InvalidArgumentException

from . import schema as schemas

_DEFAULT_TIMEOUT_SECONDS = 600


class Tool:
    """A function, with what a cell is told of it. run_code makes one of any plain function."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        """function may be async.

        description: its docstring by default.
        schema: the JSON Schema of an object, whose properties are passed as keyword arguments.
            By default it is derived from the function's signature.
        timeout: how many seconds a call waits for its result.
        """
        if not callable(function):
            raise InvalidArgumentException(f"a tool is a function or a Tool, not {function!r:.100}")
        if timeout <= 0:
            raise InvalidArgumentException("a tool's timeout must be above 0")
        self.function, self.timeout = function, timeout
        inner = function.func if isinstance(function, functools.partial) else function
        self.description = (inspect.getdoc(inner) or "") if description is None else description
        self._positional: list[Parameter] = []
        if schema is None:
            schema = self._derive(inner)
        # An argument that the schema leaves out must not reach a parameter that it hides.
        self.schema = {"additionalProperties": "properties" not in schema, **schema}

    def _derive(self, inner: Callable[..., Any]) -> schemas.Schema:
        bound = getattr(self.function, "keywords", {}) if inner is not self.function else {}
        schema: schemas.Schema = {"type": "object", "properties": {}, "required": []}
        name = "its signature"
        try:
            for name, parameter in inspect.signature(self.function).parameters.items():
                if name not in bound:  # what a partial has bound is not the cell's to replace
                    self._add(parameter, _annotation(parameter, inner), schema)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentException(
                f"{getattr(inner, '__name__', inner)} cannot be a tool, because of {name}: "
                f"{error}. Wrap it in a function that takes JSON values, or give Tool a schema"
            ) from None
        if "additionalProperties" in schema:
            schema["properties"] |= dict.fromkeys(bound, False)
        return schema

    def _add(self, parameter: Parameter, annotation: Any, schema: schemas.Schema) -> None:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise TypeError("each argument needs a name")
        derived = schemas.derive(annotation)
        if parameter.kind is Parameter.VAR_KEYWORD:
            schema["additionalProperties"] = derived
            return
        if parameter.default is None and "type" in derived:
            derived["type"] = [derived["type"], "null"]
        schema["properties"][parameter.name] = derived
        if parameter.default is Parameter.empty:
            schema["required"].append(parameter.name)
        if parameter.kind is Parameter.POSITIONAL_ONLY:
            self._positional.append(parameter)

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """Calls the function, or raises TypeError if the arguments do not fit its schema."""
        named = dict(arguments)
        schemas.check(named, self.schema, "")
        positional = [named.pop(p.name, p.default) for p in self._positional]
        return self.function(*positional, **named)


def _annotation(parameter: Parameter, function: Callable[..., Any]) -> Any:
    """Resolves an annotation that is a string. One that only a type checker knows stays as it is."""

    def holder() -> None: ...

    holder.__annotations__ = {"it": parameter.annotation}
    names = getattr(inspect.unwrap(function), "__globals__", {})
    with contextlib.suppress(NameError):
        return typing.get_type_hints(holder, names, include_extras=True)["it"]
    return parameter.annotation


Tools = Mapping[str, Callable[..., Any] | Tool]


def checked(tools: Tools) -> dict[str, Tool]:
    if not isinstance(tools, Mapping) or not all(isinstance(name, str) for name in tools):
        raise InvalidArgumentException('give tools by name, as in tools={"search": search}')
    return {name: tool if isinstance(tool, Tool) else Tool(tool) for name, tool in tools.items()}


def describe_tools(tools: Tools) -> list[dict[str, Any]]:
    """Returns each tool's name, description and input_schema, to show to a model."""
    return [
        {"name": name, "description": tool.description, "input_schema": tool.schema}
        for name, tool in checked(tools).items()
    ]
