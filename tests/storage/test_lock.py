import pytest

from xbench.errors import UsageError
from xbench.storage.lock import only_writer


def test_a_lock_covers_one_file_until_its_block_ends(tmp_path):
    with only_writer(tmp_path / "a.json"), only_writer(tmp_path / "b.json"):
        for _ in range(2):
            with pytest.raises(UsageError, match="another run"), only_writer(tmp_path / "a.json"):
                pass
    with only_writer(tmp_path / "a.json"):
        assert list(tmp_path.iterdir()) == []
