"""Programs that know nothing of xbench, well behaved and not."""

import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare, refusal
from tests.support.programs import write_config
from xbench.errors import UsageError
from xbench.runner.config import load_config

PATTERN = r"time: (?P<time>\S+) (?P<unit>\S+)"
COMMON = {"ops": ["rmsnorm"], "dtypes": ["float32"], "shapes": ["4x8"], "device": "cpu"}
CASE = ("rmsnorm", "--shape", "4x8", "--dtype", "float32", *QUICK)
FILES = """
import array, sys
x, weight = (array.array("f", open(f"{sys.argv[1]}/{n}.bin", "rb").read()) for n in ("x", "weight"))
y = array.array("f")
for row in range(0, len(x), 8):
    rstd = (sum(v * v for v in x[row : row + 8]) / 8 + float(sys.argv[3])) ** -0.5
    y.extend(v * rstd * w for v, w in zip(x[row : row + 8], weight))
open(f"{sys.argv[2]}/y.bin", "wb").write(y)
print("time: 3 us")
"""


def shell(text, *words, **keys):
    return {"command": ["sh", "-c", text, "sh", *words], **keys}


def nvbench(hidden):
    command = ["cp", str(ROOT / "tests/data/nvbench.json"), "{json}"]
    return {"command": command, "reads": "nvbench", "pattern": None, "benchmark": hidden}


MISBEHAVING = {
    "hangs": (shell("echo working; sleep 99 & echo $! > child; wait"), "timeout", "working"),
    "signal": (
        shell("echo dying >&2; kill -TERM $$"),
        "failed",
        "SIGTERM. Its output ended:\ndying",
    ),
    "exits": (shell("echo time: 1 us; echo no licence >&2; exit 7"), "failed", "no licence"),
    "floods": (shell("head -c 1100000000 /dev/zero; echo last words"), "failed", "last words"),
    "bytes": (shell(r"printf '\377\376 end'"), "failed", "\ufffd end"),
    "silent": (shell("true"), "failed", "no match"),
    "zero": (shell("echo time: 0 us"), "failed", "above zero"),
    "nan": (shell("echo time: nan us"), "failed", "nan µs is not a time"),
    "negative": (shell("echo time: -2 us"), "failed", "-2 µs is not a time"),
    "unit": (shell("echo time: 2 ticks"), "failed", "unknown unit 'ticks'"),
    "flat": (shell("true", "{iters}", reads="wall", pattern=None), "failed", "does not grow"),
    "missing": ({"command": ["./absent"]}, "unavailable", "build it"),
    "no_dtype": (shell("true", dtypes=None), "unsupported", "which dtype"),
    "other_eps": (shell("true", params={"eps": 1e-5}), "unsupported", "only eps = 1e-05"),
    "other_shape": (shell("true", shapes=["8x4"]), "unsupported", "only 8x4"),
    "nv_skipped": (nvbench("Hidden=1001"), "unsupported", "multiple of 8"),
    "nv_several": (nvbench(None), "failed", "pick one"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder, with a comma")
    (folder / "inner").mkdir()
    (folder / "inner" / "figure").write_text("5")
    (folder / "files.py").write_text(FILES)
    files = [sys.executable, "-S", "files.py", "{inputs}", "{outputs}"]
    tables = {
        "sizes": shell("echo time: $(($1 * $2 * $3)) ms", "{batch}", "{seq}", "{hidden}"),
        "placed": shell("echo time: $(cat figure)${N} ns >&2", folder="inner", env={"N": "{rows}"}),
        "right": {"command": [*files, "{eps}"]},
        "no_eps": {"command": [*files, "0"]},
        "no_shape": shell("echo time: 1 us", shapes=None),
        "nv": nvbench("Hidden=4096"),
        **{name: table for name, (table, _, _) in MISBEHAVING.items()},
    }
    write_config(folder, tables, reads="regex", pattern=PATTERN, **COMMON)
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    config = folder / "xbench.toml"
    others = ",".join(name for name in load_config(config).backends if name != "hangs")
    # Only the one that hangs gets a short --timeout, which a busy machine could make others exceed.
    reports = [
        compare(*CASE, "--config", config, *flags, status=1)
        for flags in (["--backends", others], ["--backends", "hangs", "--timeout", 8])
    ]
    return by_backend(reports[0]) | by_backend(reports[1])


def test_a_printed_time_is_read_in_its_unit(rows):
    assert rows["sizes"]["timing"]["samples_us"] == [32_000] * 6
    assert (rows["sizes"]["status"], rows["sizes"]["timing"]["method"]) == ("unchecked", "regex")
    assert rows["placed"]["timing"]["median_us"] == pytest.approx(0.054)


def test_outputs_let_it_be_checked(rows):
    assert (rows["right"]["status"], rows["right"]["timing"]["median_us"]) == ("ok", 3)
    assert rows["no_eps"]["status"] == "wrong" and "near eps" in rows["no_eps"]["reason"]


def test_a_command_without_the_shape_gets_a_warning(rows):
    assert any("whole shape" in warning for warning in rows["no_shape"]["warnings"])


def test_real_nvbench_output_gives_its_batch_time_for_a_hot_cache(rows):
    timing = rows["nv"]["timing"]
    assert (timing["method"], timing["cache"]) == ("nvbench", "hot")
    assert timing["median_us"] == pytest.approx(65.6795, rel=1e-5)


@pytest.mark.parametrize("name", MISBEHAVING)
def test_a_misbehaving_program_fails_only_its_row(rows, name):
    _, status, words = MISBEHAVING[name]
    assert (rows[name]["status"], rows[name]["timing"]) == (status, None), rows[name]["reason"]
    assert words in rows[name]["reason"] and len(rows[name]["reason"]) < 1000


def test_a_hang_kills_the_process_tree(rows, folder):
    # A dead child is listed until init reaps it.
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((folder / "child").read_text())).status() == psutil.STATUS_ZOMBIE


def test_a_parameter_that_is_not_passed_is_unsupported(folder):
    flags = ("--eps", "1e-3", "--backends", "sizes,right")
    rows = by_backend(compare(*CASE, *flags, cwd=folder))
    assert [row["status"] for row in rows.values()] == ["unsupported", "ok"]
    assert "pass {eps}" in rows["sizes"]["reason"]
    assert "Did you mean 'sizes'" in refusal("compare", *CASE, "--backends", "size", cwd=folder)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": "./demo --x"}, "command: give a list"),
        ({"command": None}, "no command"),
        ({"command": ["d", "{hiden}"]}, "command: unknown placeholder 'hiden'. Did you mean"),
        ({"dtype": "float32"}, "Did you mean 'dtypes'"),
        ({"dtypes": ["float61"]}, "dtypes: unknown dtype"),
        ({"ops": ["rms_norm"]}, "ops: unknown op 'rms_norm'. Did you mean 'rmsnorm'"),
        ({"reads": "regexp"}, "reads: unknown reader 'regexp'. Did you mean 'regex'"),
        ({"reads": "regex", "pattern": "(x"}, "pattern: it is not a regular expression"),
        ({"reads": "regex", "pattern": "x"}, "group named time"),
        ({"reads": "wall"}, 'put "{iters}" in command'),
        ({"pattern": PATTERN}, 'set reads = "regex"'),
        ({"params": {"esp": 1}}, "params: unknown parameter 'esp'"),
        ({"command": ["d", "{outputs}"]}, 'add "{inputs}"'),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, keys, words):
    path = write_config(tmp_path, {"mine": keys}, command=["demo"])
    with pytest.raises(UsageError) as caught:
        load_config(path)
    assert str(caught.value).startswith(f"{path}: backends.mine") and words in str(caught.value)
