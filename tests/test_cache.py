import os

import pytest

from metier import cache


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(tmp_path))
    return tmp_path


def test_cached_index_is_not_built_again():
    cache.load_or_build_index("first", lambda: {"member": b"1"})
    assert cache.load_or_build_index("first", lambda: {"member": b"2"}) == {"member": b"1"}


def test_damaged_index_is_built_again(data_directory):
    cache.load_or_build_index("first", lambda: {"member": b"1"})
    (data_directory / "indexes" / "first.zip").write_bytes(b"PK")
    assert cache.load_or_build_index("first", lambda: {"member": b"2"}) == {"member": b"2"}


def test_least_recently_used_index_is_evicted(data_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILE_COUNT", 2)
    for modification_time, name in enumerate(["first", "second"]):
        cache.load_or_build_index(name, dict)
        os.utime(data_directory / "indexes" / f"{name}.zip", (modification_time, modification_time))
    cache.load_or_build_index("first", dict)
    cache.load_or_build_index("third", dict)
    assert {path.stem for path in (data_directory / "indexes").iterdir()} == {"first", "third"}
