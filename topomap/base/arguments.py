"""Refuses a value of the wrong kind at the door of the Python API, where it can still be named."""

import functools
import inspect
import numbers
import os
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from topomap.base.errors import TopomapError, quoted

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

_NAMES = {os.PathLike: "a path", types.NoneType: "None"}
_SOURCES = {
    "Traffic": "`topomap.load` reads traffic, and `topomap.traffic_from_matrix` converts a matrix",
    "Plan": "`topomap.make_plan` makes a plan, and `topomap.load` reads one",
    "Cluster": "`topomap.read_cluster` describes a machine",
    "Probes": "`topomap.load` reads the folder of `topomap probe`",
}


def checked(function: Callable[Arguments, ResultT]) -> Callable[Arguments, ResultT]:
    """Holds each argument to its annotation: a class, a union of classes or a `Literal`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> ResultT:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            _check(function.__name__, signature.parameters[name], value)
        return function(*arguments, **keywords)

    return call


def check_keywords(function: str, given: Iterable[str], known: Collection[str], noun: str) -> None:
    """For `**keywords` that are handed on, where Python's own error would name a private function."""
    for name in given:
        if name not in known:
            raise TopomapError(f"{function} has no {noun} {quoted(name)}", hint=f"choose from {', '.join(known)}")


def _check(function: str, parameter: inspect.Parameter, value: object) -> None:
    wanted = parameter.annotation
    if wanted in (Any, bool):
        return
    if get_origin(wanted) is Literal:
        if value not in get_args(wanted):
            given = quoted(value) if isinstance(value, str) else type(value).__name__
            hint = f"choose from {', '.join(get_args(wanted))}"
            raise TopomapError(f"{function}'s `{parameter.name}` cannot be {given}", hint=hint)
        return
    choices = get_args(wanted) if get_origin(wanted) in (Union, types.UnionType) else (wanted,)
    classes = [get_origin(choice) or choice for choice in choices]
    # NumPy's integers are no `int`.
    if not any(isinstance(value, numbers.Integral if cls is int else cls) for cls in classes):
        names = [_NAMES.get(cls, cls.__name__) for cls in classes]
        raise TopomapError(
            f"{function}'s `{parameter.name}` must be {' or '.join(names)}, not {type(value).__name__}",
            hint=_SOURCES.get(names[0], "check the order of the arguments"),
        )
