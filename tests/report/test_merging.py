from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reports import case, report, timed, varied
from xbench.report.merging import merge


def test_the_same_report_twice_is_that_report():
    assert merge([varied(), varied()]) == varied()


def test_a_run_saved_before_and_after_it_finished_is_one_run():
    part, whole = report(timed("a", 1), complete=False), report(timed("a", 1), timed("b", 2))
    assert merge([part, whole]) == merge([whole, part]) == whole


def test_runs_of_other_backends_share_their_device():
    one, other = report(timed("a", 1)), report(timed("b", 2, run="s"))
    other.devices["gpu"].software["liger"] = "0.8"
    assert [d.software for d in merge([one, other]).devices.values()] == [
        {"torch": "2.11", "liger": "0.8"}
    ]
    assert one.devices["gpu"].software == {"torch": "2.11"}


def test_runs_that_measured_other_peaks_share_their_device():
    one, other = report(timed("a", 1)), report(timed("b", 2, run="s"))
    one.devices["gpu"].peak_tflop_per_s = {"bfloat16": 899.0, "float32": 51.0}
    other.devices["gpu"].peak_tflop_per_s = {"bfloat16": 875.0, "tf32": 400.0}
    (device,) = merge([one, other]).devices.values()
    assert device.peak_tflop_per_s == {"bfloat16": 899.0, "float32": 51.0, "tf32": 400.0}


def facts(whole):
    """Each row with what its IDs stand for."""
    return {
        (
            (row.case, row.backend, row.timing.median_us),
            whole.runs[row.run].settings["seed"],
            whole.devices[row.device].software["torch"],
        )
        for row in whole.results
    }


@st.composite
def clashing_reports(draw):
    sizes = draw(st.sets(st.integers(1, 3), min_size=1))
    rows = [timed("a", draw(st.integers(1, 2)), case(size, 8)) for size in sorted(sizes)]
    whole = report(*rows, seed=draw(st.integers(0, 1)))
    whole.devices["gpu"].software["torch"] = draw(st.sampled_from(["2.11", "2.13"]))
    return whole


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(clashing_reports(), min_size=1, max_size=4))
def test_nothing_is_lost_mislabelled_or_doubled_when_ids_clash(reports):
    merged = merge(reports)
    assert facts(merged) == set().union(*map(facts, reports))
    assert len({row.key for row in merged.results}) == len(merged.results)
    assert merge([merged, *reports]) == merged
