import warnings

import pytest

from topomap.base.errors import Notice


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file whose name says nothing about its format, and returns the path."""

    def save(content, name="input"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(autouse=True)
def notices():
    """A function that gives the notices so far, as one text. Any other warning fails the test."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", Notice)
        yield lambda: "\n".join(str(warning.message) for warning in caught)
