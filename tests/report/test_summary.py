"""What a quick reader takes away: the winner, the ranks and the best of each case."""

import random
import re

import pytest

from tests.support.reports import case, report, steady, sweep, timed, varied
from xbench.report import summary
from xbench.report.diff import diff
from xbench.report.formats import render
from xbench.report.grid import Grid
from xbench.report.ranking import Ranks
from xbench.report.rows import rows
from xbench.schema.result import ABOVE_ROOFLINE


def lead(whole):
    return " ".join(summary.lead(Ranks(Grid(whole))))


def standings(whole):
    text = render(whole, "table").partition("Summary")[2]
    return [re.split(r"\s{2,}", line) for line in re.findall(r"(?m)^(?:\d+|–|wrong)  .*", text)]


@pytest.mark.parametrize(
    ("times_us", "said"),
    [
        (
            {"torch": [8, 8], "a": [2, 8], "b": [5, 5]},
            "a is fastest over 2 cases, 1.25× as fast as b.",
        ),
        ({"torch": [2], "a": [3]}, "torch is fastest, 1.50× as fast as a."),
        (
            {"torch": [4], "a": [2], "b": [2.01]},
            "a and b are tied for fastest, 2.00× as fast as torch.",
        ),
        (
            {"torch": [steady(4, 1)], "a": [3.9]},
            "a and torch are tied for fastest (too noisy to tell apart).",
        ),
        ({name: [2] for name in "abcdef"}, "a and 5 others are tied for fastest."),
        (
            {"torch": [4], "a": ["wrong"]},
            "No winner, as only torch can be ranked. Not ranked: a (wrong).",
        ),
        ({"a": [4, None], "b": [None, 2]}, "No winner, as no two backends ran the same case."),
        ({"torch": [4, 4]}, ""),
        (
            {"torch": [10], "a": [5], "shaky": [[30, 30, 30, 30, 30, 2]]},
            "a is fastest, 2.00× as fast as torch.",
        ),
        (
            {"torch": [[29] * 5], "a": [[5.8] * 5]},
            "a seems fastest, 5.00× as fast as torch, but that is too noisy to call.",
        ),
        (
            {"torch": [10] * 4, "a": [9, 9, 50, 50], "b": [20, 20, None, None]},
            "torch is fastest of those ranked over 4 cases, 2.12× as fast as a. "
            "Not ranked: b (too few cases).",
        ),
        (
            {"torch": [10] * 3, "a": [8, 8, 125], "b": [20, 20, None]},
            "a is fastest over the 2 of 3 cases in common, 1.25× as fast as torch. "
            "But over the 3 cases that both ran, torch is 2.00× as fast as a.",
        ),
        (
            {"torch": [10] * 4, "cheat": [0.1, 0.1, 0.1, 2]},
            "No winner, as only torch can be ranked. Not ranked: cheat (above the ceiling).",
        ),
    ],
)
def test_the_first_sentence(times_us, said):
    assert lead(sweep(times_us)) == said


@pytest.mark.parametrize("format_name", ["table", "markdown"])
def test_it_comes_first(format_name):
    assert render(sweep({"torch": [2], "a": [3]}), format_name).startswith("torch is fastest")


@pytest.mark.parametrize("status", ["wrong", "failed", "timeout"])
def test_a_backend_does_not_rise_by_failing_its_worst_cases(status):
    times_us = {"torch": [4] * 16, "a": [3] * 16, "mine": [2] * 10 + [90] * 6}
    assert standings(sweep(times_us))[-1][:2] == ["3", "mine"]
    failing = sweep(times_us | {"mine": [2] * 10 + [status] * 6})
    assert lead(failing) == (
        f"a is fastest over 16 cases, 1.33× as fast as torch. Not ranked: mine ({status})."
    )
    assert re.search(f"(?m)^{status} +mine[ –]+{status} in 6 of 16$", render(failing, "table"))


def test_backends_that_share_no_case_are_ranked_apart():
    whole = sweep({"torch": [4] * 4, "a": [2, 2, None, None], "b": [None, None, 8, 8]})
    assert [" ".join(row[:2]) for row in standings(whole)] == ["1 a", "2 torch", "1 torch", "2 b"]
    assert re.findall(r"the 2 of 4 cases in common \(such as rmsnorm (\d)", lead(whole)) == [
        "1",
        "3",
    ]


def test_tied_backends_share_a_rank_and_small_steps_do_not_add_up():
    times_us = {"a": [200], "b": [400], "c": [403], "d": [406], "torch": [800]}
    whole = sweep({name: 2 * times for name, times in times_us.items()})
    assert [" ".join(row[:2]) for row in standings(whole)] == [
        "1 a",
        "2 b",
        "2 c",
        "4 d",
        "5 torch",
    ]


def test_ranks_are_over_common_cases():
    whole = sweep({"torch": [4] * 3, "a": [3, 3, 1], "b": [2, 2, "unsupported"]})
    assert [" ".join(row[1:3]) for row in standings(whole)] == ["b 2.00×", "a 1.33×", "torch 1.00×"]


def test_a_backend_of_few_cases_does_not_choose_the_cases_of_the_others():
    whole = sweep({"torch": [2, 8, 8, 8], "a": [4] * 4, "rare": [1, None, None, None]})
    assert lead(whole) == (
        "a is fastest of those ranked over 4 cases, 1.41× as fast as torch. "
        "Not ranked: rare (too few cases)."
    )
    assert standings(whole)[-1] == ["–", "rare", "–", "1 of 1", "–", "ran 1 of 4"]


def test_a_row_above_the_ceiling_is_marked_everywhere_and_never_wins():
    whole = sweep({"torch": [4], "k[N=1]": [2], "k[N=2]": [0.5]})
    text = render(whole, "table")
    assert lead(whole) == (
        "k[N=1] is fastest of those ranked, 2.00× as fast as torch. "
        "Not ranked: k[N=2] (above the ceiling)."
    )
    marks = re.findall(r"(?m)^(\S+) +([•^]?)[\d.]+ ±", text)
    assert marks == [("N=1", "•"), ("torch", ""), ("N=2", "^")]
    assert "Winner for k: N=1" in text and "^ above the ceiling" in text
    assert [row["best"] for row in rows(whole)] == [False, True, False]
    assert [row["above_ceiling"] for row in rows(whole)] == [False, False, True]
    assert '"label": "above the ceiling"' in render(whole, "gbench")
    warnings = diff(whole, whole, 0.05).warnings
    assert "the new report has 1 row above the ceiling: k[N=2]." in warnings


def test_a_case_above_the_roofline_does_not_count_for_a_rank():
    whole = sweep({"torch": [4] * 3, "a": [5, 5, 1]})
    whole.results[-1].warnings = [f"{ABOVE_ROOFLINE}: it is."]
    assert lead(whole) == (
        "torch is fastest over the 2 of 3 cases in common, 1.25× as fast as a. "
        "Times above the ceiling were left out for a."
    )
    assert standings(whole)[1][-1] == "above the ceiling in 1 of 3"


def test_the_best_of_each_case_is_marked_so_that_a_loss_to_any_backend_shows():
    whole = sweep({"torch": [8, 8], "a": [2, 5], "b": [4, 4]})
    lines = [line for line in render(whole, "markdown").splitlines() if line[3:6] == "×64"]
    bold = [["**" in cell for cell in line.split("|")[2:5]] for line in lines]
    assert bold == [[False, True, False], [False, False, True]]
    assert standings(whole)[0] == ["1", "a", "2.53×", "1 of 2", "0.80×", "2×64 bfloat16"]


def test_each_device_has_its_winner_unless_each_has_one_backend():
    first, second = summary.lead(Ranks(Grid(varied())))
    assert first.startswith("On NVIDIA H200: cuda_native is fastest")
    assert second.startswith("On AMD Instinct MI300X: hip_native is fastest")
    chips = report(timed("torch", 2), timed("torch", 3, device="amd"))
    assert lead(chips).startswith("torch on NVIDIA H200 is fastest, 1.50×")


def test_speedups_between_devices_are_not_each_against_its_own_baseline():
    places = [(size, *each) for size in (1, 2) for each in (("gpu", 2), ("amd", 6))]
    chips = [timed("torch", us, case(n, 8), against="self", device=on) for n, on, us in places]
    assert [row[2] for row in standings(report(*chips))] == ["1.00×", "0.33×"]


def test_a_kernel_that_is_wrong_in_one_case_wins_no_other():
    whole = sweep({"torch": [8, 8], "k[N=1]": [2, "wrong"], "k[N=2]": [4, 4]})
    assert {row["backend"] for row in rows(whole) if row["best"]} == {"k[N=2]"}
    assert re.findall(r"Winner for k .*: (N=\d)", render(whole, "table")) == ["N=2", "N=2"]


def test_the_winner_among_variants():
    def winner(*times_us):
        whole = sweep({f"k[N={n}]": [time_us] for n, time_us in enumerate(times_us)})
        return re.search("Winner for k: (.*)", render(whole, "table"))[1]

    assert winner(8, 2, 4) == "N=1, 2.00× as fast as N=2."
    assert winner(0.5, "wrong") == "none can be ranked."


def test_a_hot_cache_against_a_cold_one_is_pointed_out():
    whole = report(timed("a", 4), timed("b", 2, cache="hot", run="later"))
    assert lead(whole).endswith("This mixes times with a hot cache and a cold one.")


def test_an_unchecked_winner_says_so():
    whole = report(timed("a", 2, status="unchecked"), timed("b", 3))
    assert lead(whole).startswith("a (unchecked) is fastest")


def test_two_runs_differ_only_by_more_than_drift():
    assert "tied" in lead(report(timed("a", 100), timed("b", 101.5, run="later")))
    assert "tied" not in lead(report(timed("a", 100), timed("b", 101.5)))


def test_a_captured_case_counts_by_its_time_in_the_model():
    whole = sweep({"a": [2, 110], "b": [8, 100]})
    assert lead(whole).startswith("a is")
    for row in whole.results:
        row.count = 10
    assert lead(whole).startswith("b is")


@pytest.mark.parametrize("cases", [1, 10])
def test_the_same_kernel_twice_is_seldom_told_apart(cases):
    rng = random.Random(0)

    def twins():
        return report(
            *(
                timed(name, [rng.lognormvariate(1, 0.1) for _ in range(9)], case(size, 8))
                for size in range(cases)
                for name in "ab"
            )
        )

    assert sum("is fastest" in lead(twins()) for _ in range(300)) <= 15
