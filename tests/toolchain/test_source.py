import ctypes
import shutil
from pathlib import Path

import pytest

from tests.support.needs import needs
from xbench.errors import Failed, UsageError
from xbench.toolchain.source import compile_source, source_target

SOURCE = """#include <xbench.h>
#include "my header.h"
#define SECOND(a, b) b
#define APPLY(macro, pair) macro pair
int xbench_launch(const xbench_args* args) { return TENS * 10 + APPLY(SECOND, PAIR); }
"""


def returned(library):
    return ctypes.CDLL(str(library)).xbench_launch(None)


def write_source(tmp_path, suffix):
    folder = tmp_path / "a, $(b) #c"
    folder.mkdir()
    (folder / "my header.h").write_text("#define TENS 1\n")
    (folder / f"my, norm{suffix}").write_text(SOURCE)
    return folder / f"my, norm{suffix}"


@pytest.mark.parametrize("suffix", [".c", ".cpp", ".cu"])
def test_it_is_rebuilt_only_when_something_changes(tmp_path, suffix):
    needs(suffix != ".cu" or shutil.which("nvcc"), "nvcc")
    path = write_source(tmp_path, suffix)
    first = compile_source(path, {"PAIR": "(1, 2)"})
    assert returned(first) == 12
    assert compile_source(path, {"PAIR": "(1, 2)"}, progress=pytest.fail) == first
    path.with_name("my header.h").write_text("#define TENS 3\n")
    assert returned(compile_source(path, {"PAIR": "(1, 2)"})) == 32


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(len(data))])
def test_a_damaged_library_is_rebuilt(tmp_path, damage):
    path = write_source(tmp_path, ".c")
    library = compile_source(path, {"PAIR": "(1, 2)"})
    library.write_bytes(damage(library.read_bytes()))
    assert returned(compile_source(path, {"PAIR": "(1, 2)"})) == 12


def test_a_new_header_that_the_source_would_find_counts(tmp_path, monkeypatch):
    path = write_source(tmp_path, ".c")
    path.with_name("my header.h").rename(tmp_path / "my header.h")
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert returned(compile_source(path, {"PAIR": "(1, 2)"})) == 12
    optional = '#if __has_include( "tuned.h" )\n#define TENS 3\n#else\n#define TENS 2\n#endif\n'
    path.with_name("my header.h").write_text(optional)
    assert returned(compile_source(path, {"PAIR": "(1, 2)"})) == 22
    path.with_name("tuned.h").touch()
    assert returned(compile_source(path, {"PAIR": "(1, 2)"})) == 32


def test_definitions_and_headers_added_later_count(tmp_path):
    path = write_source(tmp_path, ".cpp")
    assert [returned(compile_source(path, {"PAIR": f"(0, {n})"})) for n in (4, 5)] == [14, 15]
    path.with_name("my header.h").write_text('#include "deeper.h"\n')
    for tens in (6, 7):
        path.with_name("deeper.h").write_text(f"#define TENS {tens}\n")
        assert returned(compile_source(path, {"PAIR": "(0, 5)"})) == 10 * tens + 5


@pytest.mark.parametrize("text", ["int f() { return misspelt; }", '#include "misspelt.h"'])
def test_the_compilers_error_is_shown(tmp_path, text):
    (tmp_path / "bad.cpp").write_text(text)
    with pytest.raises(Failed, match=r"bad\.cpp:1:.*error.*misspelt"):
        compile_source(tmp_path / "bad.cpp", {})


def test_bad_requests_are_refused(tmp_path):
    path = write_source(tmp_path, ".c")
    for definitions in [{"A B": "1"}, {"A": "1\n#error"}, {"A": "1\\"}]:
        with pytest.raises(UsageError, match="cannot define"):
            compile_source(path, definitions)
    with pytest.raises(UsageError, match="cannot read"):
        compile_source(tmp_path / "missing.cu", {})
    with pytest.raises(UsageError, match=r"ends in \.cpp"):
        source_target(Path("kernel.rs"))
    assert [source_target(Path(f"k.{it}")) for it in ("cu", "hip", "c")] == ["cuda", "hip", "cpu"]
