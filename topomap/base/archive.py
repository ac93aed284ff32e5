"""The container of every stored value: a zip file of one JSON manifest and NumPy arrays. See docs/formats.md.

The manifest mirrors the value's dataclasses, so their field names are the file format. A new field needs a default;
any other change needs a new version and a migration. JSON has no NaN, so only arrays may hold it.
"""

import contextlib
import dataclasses
import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import msgspec
import numpy as np
import numpy.typing as npt

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath, atomic_file
from topomap.base.limits import expansion_limit
from topomap.base.text.file import InputFile

ValueT = TypeVar("ValueT")

_MANIFEST = "topomap.json"

NPY_MAGIC = b"\x93NUMPY"

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, RuntimeError, ValueError)
"""What reading a damaged zip file or NumPy array raises."""


class _Manifest(msgspec.Struct):
    format: str
    version: int
    value: Any


@dataclasses.dataclass(frozen=True)
class Format(Generic[ValueT]):
    """One kind of stored value. `migrations[n]` turns the manifest's value of version n into that of n + 1."""

    name: str
    version: int
    value_type: type[ValueT]
    migrations: Mapping[int, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)

    def write(self, value: ValueT, path: StrPath) -> None:
        """Writes atomically, and without timestamps: the same value gives the same bytes."""
        with atomic_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:

            def store(array: npt.NDArray[Any] | np.generic) -> object:
                if isinstance(array, np.generic):
                    return array.item()
                name = f"{len(archive.filelist)}.npy"
                buffer = io.BytesIO()
                np.save(buffer, array, allow_pickle=False)
                _add(archive, name, buffer.getvalue())
                return name

            content = msgspec.to_builtins(value, enc_hook=store)
            _add(archive, _MANIFEST, msgspec.json.encode(_Manifest(self.name, self.version, content)))

    def read(self, path: StrPath) -> ValueT:
        """Raises TopomapError for a file that is damaged, of another kind or of a newer version."""
        try:
            with open_zip(path) as archive:
                content = self._upgraded(_read_manifest(archive), path)
                return msgspec.convert(
                    content, self.value_type, str_keys=True, dec_hook=lambda _, name: parse_npy(archive.read(str(name)))
                )
        except OSError as error:
            raise TopomapError(f"cannot read this: {error.strerror}", hint="check the path", path=path) from error
        except (*DAMAGE, msgspec.MsgspecError) as error:
            if not _begins_as_zip(path):
                raise TopomapError(
                    f"this is not a {self.name} that topomap wrote", hint="check the order of the arguments", path=path
                ) from error
            raise TopomapError(
                f"this {self.name} file is cut short or damaged ({error})",
                hint="copy it again from where it was written, or make it again",
                path=path,
            ) from error

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the manifest's `value`."""
        array = {"type": "string", "description": "the name of a NumPy array in the same zip file"}
        return msgspec.json.schema(self.value_type, schema_hook=lambda _: array)

    def _upgraded(self, manifest: _Manifest, path: StrPath) -> Any:
        if manifest.format != self.name:
            raise TopomapError(
                f"this is a {quoted(manifest.format)} file", hint=f"give a {self.name} file here", path=path
            )
        if manifest.version > self.version:
            raise TopomapError(
                f"this {self.name} file has format version {manifest.version}, and this topomap reads up to "
                f"{self.version}",
                hint="upgrade topomap",
                path=path,
            )
        content = manifest.value
        for version in range(manifest.version, self.version):
            content = self.migrations[version](content)
        return content


def stored_format(path: StrPath) -> str | None:
    """The name of the `Format` that wrote this file, or None if it is anything else."""
    try:
        with open_zip(path) as archive:
            return _read_manifest(archive).format
    except (OSError, *DAMAGE, msgspec.MsgspecError):
        return None


def _begins_as_zip(path: StrPath) -> bool:
    """True also of one that is cut short, even to nothing."""
    with _open(path) as stream:
        return b"PK".startswith(stream.read(2))


def _open(path: StrPath) -> BinaryIO:
    return io.BytesIO(path.data) if isinstance(path, InputFile) else Path(path).open("rb")


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    # Plans are written while the allocation waits, so the quickest level is used.
    archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)


@contextlib.contextmanager
def open_zip(path: StrPath) -> Iterator[zipfile.ZipFile]:
    """Refuses a zip bomb. An `InputFile` is read from memory, so it may be gzipped or a pipe."""
    with _open(path) as stream:
        packed = stream.seek(0, io.SEEK_END)
        archive = zipfile.ZipFile(stream)
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > expansion_limit(packed):
            raise TopomapError(
                f"this would unpack to {unpacked:,} bytes, far more than real data of its size",
                hint="check where the file came from",
                path=path,
            )
        yield archive


def _read_manifest(archive: zipfile.ZipFile) -> _Manifest:
    return msgspec.json.decode(archive.read(_MANIFEST), type=_Manifest)


def parse_npy(data: bytes) -> npt.NDArray[Any]:
    """A numeric array from the bytes of a `.npy` file, without a copy. Raises ValueError for anything else.

    Unlike `np.load`, it allocates nothing on the header's word.
    """
    stream = io.BytesIO(data)
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape, fortran_order, dtype = read_header(stream)
    except Exception as error:  # NumPy hands the header to Python's parser, and lets all of its errors through
        raise ValueError("an array's header makes no sense") from error
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError("an array is not numeric, or is shorter or longer than its header says")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran_order else "C")
