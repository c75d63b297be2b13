"""A user's backend keeps its name when a library of that name is added."""

import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare, refusal, strict_json, xbench

PLUGIN = """import xbench

class Mine(xbench.Backend):
    description: str = "mine"

    def function(self, job):
        return job.op.steps(job.case)
"""
PROGRAM = """[backends.{}]
command = ["echo", "took 5 us"]
reads = "regex"
pattern = 'took (?P<time>[0-9]+) (?P<unit>us)'
device = "cpu"
ops = ["rmsnorm"]
dtypes = ["float32"]
"""


@pytest.fixture
def options(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[xbench.backends]\ncudnn = mine:Mine\nliger = mine:Mine"
    )
    (tmp_path / "xbench.toml").write_text(PROGRAM.format("flaggems"))
    return {"cwd": tmp_path, "env": {"PYTHONPATH": f"{ROOT}:{tmp_path}"}}


def test_a_plugin_and_a_program_are_listed_once_under_their_names(options):
    rows = strict_json(xbench("backends", "--json", **options).stdout)
    available = [row["name"] for row in rows if row["available"]]
    assert {"cudnn", "flaggems", "mine.liger"} <= set(available)
    assert len({row["name"] for row in rows}) == len(rows)


def test_they_run_under_their_names(options):
    flags = ("--shape", "2x8", "--dtype", "float32", "--backends", "cudnn,flaggems", *QUICK)
    rows = by_backend(compare("rmsnorm", *flags, **options))
    assert rows["cudnn"]["status"] == "ok" and rows["flaggems"]["timing"]["median_us"] == 5


@pytest.mark.parametrize("name", ["liger", "cudnn"])
def test_a_program_takes_no_name_from_an_older_backend_or_a_plugin(options, name):
    (options["cwd"] / "xbench.toml").write_text(PROGRAM.format(name))
    assert "already has that name" in refusal("backends", **options)
