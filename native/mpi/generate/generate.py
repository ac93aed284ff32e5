"""Writes the C code that follows from table.py into the folder given as the only argument.

functions.h has a typed pointer for each function. wrappers.c intercepts them, in the terms of interposer/wrapper.h.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from table import COUNT_ARRAYS, COUNTS, FUNCTIONS, PARAMETER_TYPES, Function

_BANNER = "/* Generated from native/mpi/generate/table.py. */"
_FREQUENT_CALLS = ("SEND", "RECEIVE", "POST", "WAIT")


@dataclass(frozen=True)
class Form:
    """A function with either ordinary or large counts."""

    function: Function
    large: bool

    @property
    def name(self) -> str:
        return self.function.name + ("_c" if self.large else "")

    @property
    def arguments(self) -> list[str]:
        return self.function.parameters.split()

    @property
    def parameters(self) -> list[str]:
        return [f"{self._type_of(argument)} {argument}" for argument in self.arguments]

    def _type_of(self, argument: str) -> str:
        count = "int64_t" if self.large else "int"
        if argument in COUNT_ARRAYS:
            return f"const {count} *"
        return count if argument in COUNTS else PARAMETER_TYPES[argument]


def _forms() -> Iterator[Form]:
    for function in FUNCTIONS:
        yield Form(function, large=False)
        if set(function.parameters.split()) & {*COUNTS, *COUNT_ARRAYS}:
            yield Form(function, large=True)


def _joined(items: list[str], if_empty: str = "") -> str:
    return ", ".join(items) or if_empty


def _functions_header() -> Iterator[str]:
    yield f"{_BANNER}\n#pragma once\n#include <stdint.h>\n\ntypedef uintptr_t mpi_handle;\n\nstruct mpi_functions {{"
    yield from (f"    int (*{form.name})({_joined(form.parameters, 'void')});" for form in _forms())
    yield "};\n\n#define FOR_EACH_MPI_FUNCTION(X) \\"
    yield " \\\n".join(f"    X({form.name})" for form in _forms())


def _narrowed_call(form: Form) -> Iterator[str]:
    """Stands in for a large-count function that the library lacks."""

    def narrowed(argument: str) -> str:
        if argument in COUNT_ARRAYS:
            return f"narrow_array(&narrowing, {argument}, {form.function.lengths[COUNT_ARRAYS[argument]]})"
        return f"narrow_count(&narrowing, {argument})"

    wide = [argument for argument in form.arguments if argument in COUNTS or argument in COUNT_ARRAYS]
    arguments = [f"int_{argument}" if argument in wide else argument for argument in form.arguments]
    yield "    struct narrowing narrowing = {0};"
    yield from (
        f"    {'const int *' if name in COUNT_ARRAYS else 'int '}int_{name} = {narrowed(name)};" for name in wide
    )
    yield f"    int result = narrowing.error ? narrowing.error : MPI_{form.function.name}({_joined(arguments)});"
    yield f"    narrowing_end(&narrowing, {'result ? NULL : request' if 'request' in arguments else 'NULL'});"
    yield "    return result;"


def _recorded(function: Function, call: str) -> Iterator[str]:
    if function.call == "UNTIMED":
        yield f"    int result = {call};"
        if function.after:
            yield f"    if (result == 0) {function.after};"
        return
    after = function.after
    if function.traffic:
        hook, _, arguments = function.traffic.partition("(")
        yield "    bool is_noted = noting_begins();"
        yield f"    if (is_noted) {{ {hook}(NOTED, {arguments}; recording_ends(); }}"
        after = f"if (is_noted) submit_noted({function.issue}); else {hook}({function.issue}, {arguments}"
    yield f"    struct moment start = call_starts(CALL_{function.call});"
    yield f"    int result = {call};"
    if after:
        yield f"    if (recording_begins(start, result)) {{ {after}; recording_ends(); }}"
    else:
        yield "    call_ends(start);"


def _wrapper(form: Form) -> Iterator[str]:
    function, name, arguments = form.function, form.name, _joined(form.arguments)
    parameters = _joined(["const struct mpi_functions *next", *form.parameters])

    yield f"\nCOLD int missing_{name}({_joined(form.parameters, 'void')}) {{"
    if form.large:
        yield from _narrowed_call(form)
    else:
        yield f"    {''.join(f'(void){argument}; ' for argument in form.arguments)}return mpi_abi.err_unsupported;"
    yield "}"

    yield f"{'HOT' if function.call in _FREQUENT_CALLS else 'SHARED'} int wrap_{name}({parameters}) {{"
    if function.name == "Irecv":
        # Posting a receive makes no other MPI call, so there is nothing to guard against and only time to record.
        is_unwatched = f"next->{name} && !recorder.timing && !mpi_overrides.{name}"
        yield f"    if ({is_unwatched}) return next->{name}({arguments});"
    yield f"    if (lacks(next->{name} != NULL) && !next->{name}) return missing_{name}({arguments});"
    if function.always:
        yield f"    {function.always};"
    yield f"    if (!enter_mpi()) return next->{name}({arguments});"
    yield "    LEAVE_MPI_ON_EXIT;"
    if function.before:
        yield f"    {function.before};"
    yield from _recorded(function, f"(mpi_overrides.{name} ? mpi_overrides.{name} : next->{name})({arguments})")
    yield "    return result;\n}"

    for prefix in ("MPI", "PMPI", *(("MPIX", "PMPIX") if function.is_extension and not form.large else ())):
        table = "&pmpi" if prefix.startswith("P") else "&next_tool"
        yield f"EXPORTED int {prefix}_{name}({_joined(form.parameters, 'void')}) {{"
        yield f"    return wrap_{name}({_joined([table, *form.arguments])});\n}}"


def _wrappers() -> Iterator[str]:
    yield f'{_BANNER}\n#include "mpi/interposer/wrapper.h"'
    for form in _forms():
        if form.function.call:
            yield from _wrapper(form)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, lines in (("functions.h", _functions_header()), ("wrappers.c", _wrappers())):
        (folder / file_name).write_text("\n".join(lines) + "\n")
