from tests.support.reports import case, report, timed
from xbench.report.grid import Grid


def columns(*places):
    """The series of a report whose rows are (rows of the case, device), on two like GPUs."""
    made = report(*(timed("torch", 5.0, case(rows, 8), device=device) for rows, device in places))
    return [(series.device, len(series.results)) for series in Grid(made).series]


def test_like_devices_that_divide_the_cases_make_one_column():
    assert columns((1, "gpu"), (2, "twin"), (3, "gpu")) == [("NVIDIA H200 (2 devices)", 3)]


def test_like_devices_that_each_run_a_case_keep_their_own():
    assert [count for _, count in columns((1, "gpu"), (1, "twin"), (2, "gpu"))] == [2, 1]
