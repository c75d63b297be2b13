"""What a reader makes of a run that is still going, or was killed."""

from itertools import pairwise

import pytest

from xbench.errors import UsageError
from xbench.schema.case import Case
from xbench.schema.report import Device, Report, Run
from xbench.schema.result import Result
from xbench.storage import journal
from xbench.storage.reports import load, save

OLD = Report(runs={"old": Run(xbench_version="0.1.0", created="2025", complete=True)})


def write(path, cases):
    """The report, and the journal's size after each case."""
    report = Report(runs={"r": Run(xbench_version="0.1.0", created="2026", complete=False)})
    save(OLD, path)
    journal.begin(path, report)
    sizes = [journal.journal_of(path).stat().st_size]
    for width in range(1000, 1000 + cases):
        report.devices[f"h{width}"] = Device(name="µ\n\u2028", vendor="cpu", host="h")
        case = Case(op="rmsnorm", shape=(width,), dtype="float16")
        row = Result(run="r", case=case, backend="b", device=f"h{width}", status="ok")
        report.results.append(row)
        journal.append(path, report, [row])
        sizes.append(journal.journal_of(path).stat().st_size)
    return report, sizes


def test_each_case_costs_the_same_and_they_add_up(tmp_path):
    report, sizes = write(tmp_path / "a.json", 50)
    assert len({after - before for before, after in pairwise(sizes)}) == 1
    assert load(tmp_path / "a.json") == load(tmp_path / "a.json.journal") == report


def test_a_cut_at_any_byte_loses_only_the_case_being_written(tmp_path):
    report, sizes = write(tmp_path / "a.json", 2)
    whole = (tmp_path / "a.json.journal").read_bytes()
    for size in range(sizes[0], len(whole) + 1):
        (tmp_path / "a.json.journal").write_bytes(whole[:size])
        finished = sum(size >= end - 1 for end in sizes[1:])
        assert load(tmp_path / "a.json").results == report.results[:finished]


def test_whatever_replaces_the_file_invalidates_its_journal(tmp_path):
    write(tmp_path / "a.json", 1)
    save(Report(), tmp_path / "a.json")
    assert load(tmp_path / "a.json") == Report()


def test_a_damaged_line_is_named(tmp_path):
    write(tmp_path / "a.json", 3)
    path = tmp_path / "a.json.journal"
    path.write_bytes(path.read_bytes().replace(b"[1001]", b"[1001"))
    with pytest.raises(UsageError, match="damaged at line 4"):
        load(tmp_path / "a.json")
