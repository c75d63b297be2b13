import json
import os

import pytest

from tests.support.report_commands import saved, xbench
from tests.support.reports import report, timed, varied
from xbench.storage.reports import load


def test_runs_merge_into_one_of_their_own_files_without_torch(tmp_path):
    one, other = saved(tmp_path, report(timed("a", 1)), report(timed("b", 2, run="s")))
    done = xbench("report", one, other, one, "--json", "--output", one, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0
    assert [row["backend"] for row in json.loads(done.stdout)["results"]] == ["a", "b"]
    assert list(load(one).runs) == ["r", "s"]
    assert "pydantic" in done.stderr and "torch" not in done.stderr


@pytest.mark.parametrize("command", ["report", "diff", "schema"])
def test_help_loads_nothing_heavy(command):
    done = xbench(command, "--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in loaded
    assert not loaded & {"torch", "numpy", "plotly", "jinja2", "tabulate"}


def test_a_bad_file_is_exit_2_and_overwrites_nothing(tmp_path):
    good, cut = saved(tmp_path, varied(), varied())
    cut.write_bytes(cut.read_bytes()[:500])
    done = xbench("report", good, cut, "--output", good)
    assert (done.returncode, done.stdout) == (2, "")
    assert "is truncated" in done.stderr and "Traceback" not in done.stderr
    assert load(good) == varied()


def test_json_and_another_format_disagree():
    done = xbench("report", "any.json", "--json", "--format", "csv")
    assert done.returncode == 2 and "disagree" in done.stderr


def test_an_ascii_locale(tmp_path):
    (path,) = saved(tmp_path, report(timed("核", 27, against="self")))

    def printed(format_name):
        return xbench("report", path, "--format", format_name, PYTHONIOENCODING="ascii").stdout

    table, document = printed("table"), printed("json")
    assert "2x4096x3072" in table and "time (us)" in table and "27.00 +-0.09" in table
    assert document.isascii() and json.loads(document)["results"][0]["backend"] == "核"
    assert "核" in printed("csv")


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(tmp_path):
    (path,) = saved(tmp_path, varied())
    reader, writer = os.pipe()
    os.close(reader)
    done = xbench("report", path, stdout=writer)
    assert (done.returncode, done.stderr) == (0, "")
    full = os.open("/dev/full", os.O_WRONLY)
    done = xbench("report", path, stdout=full)
    assert done.returncode == 2 and "No space left" in done.stderr
    os.close(writer)
    os.close(full)
