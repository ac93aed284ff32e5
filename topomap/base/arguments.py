"""The door of the Python API: names are imported at their first use, and a wrong value is refused by its name."""

import functools
import importlib
import inspect
import numbers
import os
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from topomap.base.errors import TopomapError, quoted

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

_NAMES = {str: "text", os.PathLike: "a path"}
_SOURCES = {
    "Traffic": "`topomap.load` reads traffic, and `topomap.traffic_from_matrix` converts a matrix",
    "Plan": "`topomap.make_plan` makes a plan, and `topomap.load` reads one",
    "Cluster": "`topomap.read_cluster` describes a machine",
    "Probes": "`topomap.load` reads the folder of `topomap probe`",
}


def lazy_names(names: Collection[str], home: str, modules: Collection[str]) -> Callable[[str], object]:
    """A package's `__getattr__` for the `names` that its module `home` has, and for its own `modules`."""
    package = home.rpartition(".")[0]

    def attribute(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        return getattr(importlib.import_module(home), name)

    return attribute


def checked(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """Holds each argument to its annotation: a class, a union of classes or a `Literal`."""
    return _checking(function, also_keywords=True)


def checked_options(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """As `checked`, for a function whose keyword-only arguments go to a class that checks them itself."""
    return _checking(function, also_keywords=False)


def _checking(function: Callable[Arguments, ResultT], *, also_keywords: bool) -> Callable[Arguments, ResultT]:
    signature = inspect.signature(function)
    options = [name for name, parameter in signature.parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> ResultT:
        if options and (unknown := sorted(keywords.keys() - signature.parameters.keys())):
            raise TopomapError(
                f"{function.__name__} has no option {quoted(unknown[0])}", hint=f"choose from {', '.join(options)}"
            )
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if also_keywords or name not in options:
                _check(function.__name__, signature.parameters[name], value)
        return function(*arguments, **keywords)

    return call


def from_fields(options: type[ResultT], values: Mapping[str, Any]) -> ResultT:
    """The dataclass `options`, from those of `values` that have the names of its fields. None stands for a default."""
    return options(**{name: values[name] for name in options.__annotations__ if values[name] is not None})


def _check(function: str, parameter: inspect.Parameter, value: object) -> None:
    wanted = parameter.annotation
    if wanted in (Any, bool, bool | None):
        return
    choices = get_args(wanted) if get_origin(wanted) in (Union, types.UnionType) else (wanted,)
    if value is None and types.NoneType in choices:
        return
    if get_origin(choices[0]) is Literal:
        if value not in get_args(choices[0]):
            given = quoted(value) if isinstance(value, str) else type(value).__name__
            hint = f"choose from {', '.join(get_args(choices[0]))}"
            raise TopomapError(f"{function}'s `{parameter.name}` cannot be {given}", hint=hint)
        return
    classes = [get_origin(choice) or choice for choice in choices]
    # NumPy's integers are no `int`.
    if not any(isinstance(value, numbers.Integral if cls is int else cls) for cls in classes):
        names = [_NAMES.get(cls, cls.__name__) for cls in classes if cls is not types.NoneType]
        raise TopomapError(
            f"{function}'s `{parameter.name}` must be {' or '.join(names)}, not {type(value).__name__}",
            hint=_SOURCES.get(names[0], "check the order of the arguments"),
        )
