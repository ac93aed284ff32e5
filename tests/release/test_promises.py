"""Files and programs from an earlier release keep working. Nothing in tests/frozen may ever be changed or removed."""

import json
import zipfile

import jsonschema
import numpy as np
import pytest
from support.commands import run
from support.released import FORMATS, FROZEN, INTERFACE, RESULTS, interface, schema_path, schemas
from support.released_results import results

import topomap
from topomap.base.archive import stored_format
from topomap.system.native import native_path

SAMPLES = [path for path in sorted(FROZEN.rglob("*")) if path.is_file() and stored_format(path)]
each_sample = pytest.mark.parametrize("path", SAMPLES, ids=lambda path: str(path.relative_to(FROZEN)))


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("topomap.json"))


def leaves(path, value=None, place=()):
    """Each number, text and array of a stored file by its place, read without topomap."""
    value = value if place else manifest_of(path)["value"]
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for step, part in items for key, leaf in leaves(path, part, (*place, step)).items()}
    if isinstance(value, str) and value.endswith(".npy"):
        with np.load(path) as arrays:
            return {place: (arrays[value].shape, arrays[value].tobytes())}
    return {place: value}


def test_every_version_of_every_format_has_a_frozen_sample():
    frozen = {(manifest["format"], manifest["version"]) for manifest in map(manifest_of, SAMPLES)}
    assert frozen == {(name, version + 1) for name, stored in FORMATS.items() for version in range(stored.version)}


@each_sample
def test_a_frozen_sample_opens_whole(path, tmp_path):
    stored = FORMATS[stored_format(path)]
    stored.write(stored.read(path), tmp_path / "again")
    assert leaves(path).items() <= leaves(tmp_path / "again").items()
    topomap.load(path)


@each_sample
def test_a_frozen_sample_fits_its_schema(path):
    manifest = manifest_of(path)
    jsonschema.validate(manifest["value"], json.loads(schema_path(manifest["format"], manifest["version"]).read_text()))


@each_sample
def test_a_file_from_a_newer_version_is_refused_by_name(path, tmp_path):
    manifest = manifest_of(path) | {"version": 99}
    with zipfile.ZipFile(tmp_path / path.name, "w") as archive:
        archive.writestr("topomap.json", json.dumps(manifest))
    with pytest.raises(topomap.TopomapError, match=f"{manifest['format']} file has format version 99"):
        topomap.load(tmp_path / path.name)


def test_the_published_schemas_are_current():
    for path, schema in schemas().items():
        assert json.loads(path.read_text()) == json.loads(json.dumps(schema)), "see tests/support/released.py"


def test_a_frozen_plan_folder_is_exported_with_its_options(topomap_cli, tmp_path):
    frozen = FROZEN / "plan-1"
    record = json.loads((frozen / "launch.json").read_text())
    jsonschema.validate(record, json.loads(schema_path("launch", 1).read_text()))
    topomap_cli("export", frozen, "-o", "again")
    assert (tmp_path / "again/rankfile").read_text() == (frozen / "rankfile").read_text()
    assert json.loads((tmp_path / "again/launch.json").read_text())["options"].items() >= record["options"].items()


def test_the_wrapper_reads_a_frozen_table():
    plan = topomap.load(FROZEN / "plan-1")
    for rank in range(plan.ranks):
        wrapper = [native_path("topomap-exec"), "--keep-going", FROZEN / "plan-1/ranks.bin"]
        result = run([*wrapper, "printenv", "TOPOMAP_NICS"], env={"OMPI_COMM_WORLD_RANK": rank})
        assert result.stdout.strip() == ",".join(plan.bindings[plan.binding[rank]].nics)
        assert f"the plan puts this rank on {plan.cluster.hosts[plan.host[rank]].name}" in result.stderr


def assert_recorded(record, lines):
    recorded = set(record.read_text().splitlines())
    assert recorded - lines == set(), "these were released, and must keep working"
    assert lines - recorded == set(), "see tests/support/released.py"


def test_the_interface_is_the_recorded_one():
    assert_recorded(INTERFACE, interface())


def test_results_have_the_recorded_keys_columns_and_members(tmp_path):
    assert_recorded(RESULTS, results(tmp_path))
