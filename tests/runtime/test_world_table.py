"""The table of MPI functions, against each library's headers and exports. One that is missed gives wrong results."""

import functools
import importlib
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from support.commands import ROOT, run
from support.mpis import MPI_NAMES, get_mpi
from support.tracing import ABI_COMPILERS

with mock.patch.object(sys, "path", [str(ROOT / "native/mpi/generate"), *sys.path]):
    generate, harmless, table = map(importlib.import_module, ("generate", "harmless", "table"))

FORMS = {name: form for form in generate.forms() for name in form.exported_names}
KNOWN = generate.known_names()

# The world itself is right for these: the substitute's handle must never reach the program, nor be freed by it.
CONVERSIONS = {"MPI_Comm_c2f", "MPI_Comm_toint"}
FREES = {"MPI_Comm_free", "MPI_Comm_disconnect", "MPIX_Threadcomm_free"}
RETURNS_ONE = {"MPI_Comm_join"}
PREDEFINED_CALLBACK = re.compile(r"OMPI_C_MPI_\w+_FN|MPIR_Dup_fn")

PROTOTYPE = re.compile(r"\b((?:MPIX?|MPIR|OMPI)_\w+)\s*\(([^()]*)\)\s*(?=__attribute__|;)")

BUILDS = [*((name, ("mpicc",)) for name in MPI_NAMES), *((name, tuple(cc)) for name, cc in ABI_COMPILERS.items())]
each_build = pytest.mark.parametrize(("name", "compiler"), BUILDS, ids=[" ".join((name, *cc)) for name, cc in BUILDS])


def is_known(function):
    function = function.removeprefix("P")
    return function in KNOWN or function.upper().startswith(tuple(map(str.upper, harmless.FAMILIES)))


@functools.cache
def prototypes(name, compiler):
    """mpi.h includes mpio.h and mpi_proto.h where there are such."""
    source = "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n"
    command = [*compiler, "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", "-E", "-P", "-x", "c", "-"]
    text = run(command, input=source, env=get_mpi(name).env).stdout
    found = {function: words.split(",") for function, words in PROTOTYPE.findall(text)}
    assert len(found) > 400
    return {function: [] if words[0].strip() == "void" else words for function, words in found.items()}


def places(parameters, pattern):
    return [place for place, parameter in enumerate(parameters) if re.search(pattern, parameter)]


def functions_of(library, which):
    rows = (line.split()[-2:] for line in run(["nm", "--dynamic", which, library]).stdout.splitlines())
    return {name.partition("@")[0] for kind, name in rows if kind in "TWiU"}


@functools.cache
def library_of(name, compiler):
    with tempfile.TemporaryDirectory() as folder:
        source = "#include <mpi.h>\nint main(void) { return MPI_Finalize(); }\n"
        run([*compiler, "-x", "c", "-", "-o", f"{folder}/app"], input=source, env=get_mpi(name).env)
        return Path(re.search(r"libmpi(?:ch|_abi)?\.so\S* => (\S+)", run(["ldd", f"{folder}/app"]).stdout)[1])


@each_build
def test_every_declared_or_exported_function_is_known(name, compiler):
    exported = functions_of(library_of(name, compiler), "--defined-only")
    public = {function for function in exported if re.match(r"P?MPIX?_", function)}
    assert len(public) > 800
    assert sorted(function for function in {*public, *prototypes(name, compiler)} if not is_known(function)) == []


@each_build
def test_every_communicator_is_where_the_table_has_it(name, compiler):
    for function, parameters in prototypes(name, compiler).items():
        by_value = places(parameters, r"\bMPI_Comm\b[^*\[]*$")
        by_pointer = places(parameters, r"\bMPI_Comm\b.*[*\[]")
        if function not in FORMS:
            if function not in CONVERSIONS | FREES | RETURNS_ONE and not PREDEFINED_CALLBACK.fullmatch(function):
                assert by_value + by_pointer == [], f"{function} is not harmless"
            continue
        form = FORMS[function]
        if function != "MPI_Pcontrol":
            assert len(form.arguments) == len(parameters), function
        assert places(form.arguments, rf"^({'|'.join(table.COMMUNICATORS)})$") == by_value, function
        # Any other pointer is the place for a new communicator.
        if function not in FREES:
            assert all(re.search(r"new|inter|parent|_(cart|graph)\b", parameters[i]) for i in by_pointer), function


@pytest.mark.parametrize("name", ["openmpi4", "mpich4", "intelmpi"])
def test_the_bindings_for_other_languages_use_only_known_functions(name):
    library = library_of(name, ("mpicc",))
    defined = functions_of(library, "--defined-only")
    pattern = r"libmpi_(mpifh|usempi\w+|cxx|java)\.so" if name == "openmpi4" else r"libmpi(ch)?(fort|cxx)\.so"
    bindings = [path for path in library.parent.iterdir() if re.fullmatch(pattern, path.name)]
    assert len(bindings) >= 2
    for binding in bindings:
        used = functions_of(binding, "--undefined-only") & defined
        assert [f for f in sorted(used) if re.match(r"([PpQOo]|I_)?(MPI|mpi_)", f) and not is_known(f)] == [], binding
