import hashlib
from pathlib import Path

FROZEN = Path(__file__).with_name("f1cddf5")
SHA256 = "31d80dc76604fe4a4856502c5cad9f716ead8d3da5af629ac395b87fccf445e4"


def test_the_frozen_files_are_unchanged():
    files = {path.relative_to(FROZEN).as_posix(): path for path in FROZEN.rglob("*")}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        if path.is_file() and "__pycache__" not in name:
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    assert digest.hexdigest() == SHA256, "Restore tests/released/f1cddf5: see the README beside it."
