"""Backends and ops from installed packages: the example, beside a package that is broken."""

import subprocess
import sys

import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare, refusal, strict_json, xbench

BROKEN = """[xbench.backends]
lost = no_such_module:BACKEND
number = math:pi
[xbench.ops]
lost_op = no_such_module:OP
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, ROOT / "examples/plugin"], check=True)
    (info := site / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(BROKEN)
    return {"PYTHONPATH": f"{ROOT}:{site}"}


def test_a_plugin_runs_and_a_broken_one_is_one_row(env):
    backends = "torch_eager,vector_norm,lost,number"
    rows = by_backend(compare("l2norm", "--shape", "8x64", "--backends", backends, *QUICK, env=env))
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "unavailable", "unavailable"]
    assert (
        "no_such_module" in rows["lost"]["reason"] and "uninstall broken" in rows["lost"]["reason"]
    )
    assert "not an xbench.Backend" in rows["number"]["reason"]


def test_plugins_are_listed(env):
    listed = {row["name"]: row for row in strict_json(xbench("backends", "--json", env=env).stdout)}
    assert (listed["vector_norm"]["available"], listed["vector_norm"]["ops"]) == (True, ["l2norm"])
    assert not listed["lost"]["available"] and listed["torch"]["available"]


def test_a_broken_op_says_why_when_it_is_named(env):
    assert "no_such_module" in refusal("compare", "lost_op", env=env)
