import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "my cache, v1"
    monkeypatch.setenv("XBENCH_CACHE_DIR", str(folder))
    return folder
