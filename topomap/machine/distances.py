"""A square matrix of costs between slots, hosts or sites."""

from dataclasses import dataclass

import numpy as np

from topomap.base.archive import DAMAGE, NPY_MAGIC, parse_npy
from topomap.base.errors import notice
from topomap.base.files import StrPath
from topomap.base.input_file import InputFile
from topomap.base.values import ArrayValue, Floats
from topomap.text.matrix import Matrix, read_matrix
from topomap.text.table import TextTable


@dataclass(frozen=True, eq=False)
class Distances(ArrayValue):
    """The cost from each row to each column, finite and not negative. `labels` is empty if the file has none."""

    matrix: Floats
    labels: tuple[str, ...] = ()


def read_distances(path: StrPath) -> Distances:
    """Reads text or a .npy file. A triangle is mirrored; a full matrix is kept as it is, symmetric or not."""
    file = InputFile.of(path)
    if file.data.startswith(NPY_MAGIC):
        return Distances(_zeros_mirrored(file, _read_npy(file)))
    matrix = read_matrix(TextTable(file))
    return Distances(completed(file, matrix), matrix.labels)


def completed(file: InputFile, matrix: Matrix) -> Floats:
    """The values, each empty cell filled from across the diagonal."""
    missing = matrix.blank & matrix.blank.T
    np.fill_diagonal(missing, False)
    for row, column in np.argwhere(missing)[:1]:
        problem = f"there is no value between row {row + 1} and column {column + 1}, in either direction"
        raise file.error(problem, "fill in the whole matrix, or one whole triangle", int(matrix.lines[row]))
    return _zeros_mirrored(file, np.where(matrix.blank, matrix.values.T, matrix.values).astype(np.float64))


def _zeros_mirrored(file: InputFile, values: Floats) -> Floats:
    upper, lower = np.triu(values, 1), np.tril(values, -1)
    if upper.any() == lower.any():
        return values
    notice(f"{file}: one triangle holds only zeros, so the other is mirrored")
    return values + upper.T + lower.T


def _read_npy(file: InputFile) -> Floats:
    hint = "save a square array of finite numbers, none of them negative"
    try:
        values = parse_npy(file.data).astype(np.float64)
    except DAMAGE as error:
        raise file.error(f"this NumPy file is cut short, damaged or not numeric ({error})", hint) from error
    if values.ndim != 2 or not 0 < values.shape[0] == values.shape[1]:
        raise file.error(f"this array has the shape {values.shape}", hint)
    for value in values[~np.isfinite(values) | (values < 0)][:1]:
        raise file.error(f"{value} is not a distance", hint)
    return values
