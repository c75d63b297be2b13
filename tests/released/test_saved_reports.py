"""Reports of f1cddf5 still load, and the commands that made them still give the same rows."""

import shlex

import pytest

from tests.support.command import QUICK, compare, strict_json, xbench

ON_CPU = ("--device", "cpu", "--threads", 1, *QUICK)


def read(path):
    return strict_json(path.read_text())


def printed(*args, cwd):
    done = xbench(*args, "--json", cwd=cwd)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def contains(new, old):
    """Whether `new` has every value of `old`. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def journal_rows(folder):
    _, *lines = (folder / "killed.json.journal").read_text().splitlines()
    return [row for line in lines for row in strict_json(line)["results"]]


@pytest.mark.parametrize("name", ["report.json", "check.json"])
def test_a_report_keeps_every_value(folder, name):
    assert contains(printed("report", name, cwd=folder), read(folder / name))


@pytest.mark.parametrize("format_name", ["table", "markdown", "csv", "gbench", "html"])
def test_old_reports_merge_and_print(folder, format_name):
    files = ("report.json", "check.json", "killed.json")
    done = xbench("report", *files, "--format", format_name, cwd=folder)
    assert done.returncode == 0 and "launcher.c" in done.stdout, done.stderr


def test_diff_pairs_the_old_rows_with_a_new_run(folder):
    """This also runs the frozen suite, launcher, demo and function."""
    flags = ("--suite", "suite.toml", "--backends", "torch,launcher.c,./demo,kernels.py:no_weight")
    compare(*flags, *ON_CPU, "--output", "new.json", status=1, cwd=folder)
    done = xbench("diff", "report.json", "new.json", "--json", cwd=folder)
    assert done.returncode in (0, 1), done.stderr  # 1 only says that this machine is slower.
    rows = strict_json(done.stdout)["rows"]
    assert len(rows) == len(read(folder / "report.json")["results"])
    assert [row for row in rows if row["verdict"] in ("vanished", "added", "removed")] == []
    assert [row for row in rows if row["old_status"] != row["new_status"]] == []


def test_the_repeat_command_of_check_still_fails(folder):
    (repeat,) = (row["repeat"] for row in read(folder / "check.json")["results"] if "repeat" in row)
    done = xbench(*shlex.split(repeat["command"])[1:], "--json", cwd=folder)
    assert done.returncode == 1, done.stderr
    (row,) = strict_json(done.stdout)["results"]
    assert row["status"] == "wrong" and contains(row["case"], repeat["case"])
    assert row["repeat"].keys() >= repeat.keys()


def test_the_journal_of_a_killed_run_is_read(folder):
    rows = journal_rows(folder)
    assert len(rows) > len(read(folder / "killed.json")["results"])
    report = printed("report", "killed.json", cwd=folder)
    assert contains(report["results"], rows)
    assert [run["complete"] for run in report["runs"].values()] == [False]
