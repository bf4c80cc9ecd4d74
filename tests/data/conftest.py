import pytest

from tritonmf.data.readers import files


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file and return its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def rows():
    """The entries as tuples of user, item, and value and time where there are any."""

    def listed(data):
        columns = (data.users, data.items, data.values, data.times)
        return list(zip(*(column.tolist() for column in columns if column is not None), strict=True))

    return listed


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred lines span many blocks."""
    monkeypatch.setattr(files, "BLOCK_BYTES", 256)
