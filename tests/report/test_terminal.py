import fcntl
import os
import pty
import re
import struct
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcwidth import wcswidth

from tests.support.report_commands import saved, xbench
from tests.support.reports import case, report, steady, timed, untimed, varied
from xbench.report.formats import FORMATS, render
from xbench.report.labels import backend_labels
from xbench.schema.report import Report
from xbench.schema.result import Check, OutputError

TORCH = timed("torch", steady(32.5, 0.2), against="self", copy_us=26.1)


def table(*results, width=100, **settings):
    with mock.patch.dict(os.environ, COLUMNS=str(width)):
        text = render(report(*results, **settings), "table")
    assert max(map(wcswidth, text.splitlines())) <= min(max(width, 60), 200)
    return text


def prose(text):
    return " ".join(text.split())


def cells(text, start):
    line = next(line for line in text.splitlines() if line.startswith(start + "  "))
    return re.split(r"\s{2,}", line)


def test_one_case():
    ours = timed("cuda_native", steady(27, 0.1), against=TORCH, copy_us=26.1)
    assert table(untimed("ascendc", "unavailable", "No CANN toolkit."), TORCH, ours) == (
        "cuda_native is fastest, 1.20× as fast as torch.\n"
        "\n"
        "rmsnorm  2×4096×3072  bfloat16    NVIDIA H200, cold cache, graph replay\n"
        "\n"
        "backend        time (µs)    GB/s    of copy    vs torch    check\n"
        "-----------  -----------  ------  ---------  ----------  -------\n"
        "cuda_native  •27.0 ± 0.1    3728        97%       1.20×       ok\n"
        "torch         32.5 ± 0.2    3097        80%       1.00×       ok\n"
        "ascendc                –       –          –           –        –\n"
        "\n"
        "Marks: • the fastest of its case, or tied with it.\n"
        "\n"
        "ascendc: unavailable. No CANN toolkit.\n"
    )


def test_a_wrong_row_has_no_rank_however_fast():
    text = table(timed("cheat", 1, against=TORCH, status="wrong", reason="y[0] is 0."), TORCH)
    assert cells(text, "cheat")[1:] == ["–", "–", "–", "–", "wrong"]
    assert text.index("\ntorch ") < text.index("\ncheat ")
    assert "cheat: wrong. y[0] is 0." in text


def test_wall_time_shows_only_when_over_twice_the_device_time():
    assert "wall" not in table(timed("a", 10, wall_us=19.9))
    text = table(timed("a", 10, wall_us=19.9), timed("b", 2.1, wall_us=26.73))
    assert "wall (µs)" in text and "26.7" in cells(text, "b") and "19.9" not in text


def test_marks_and_their_meanings():
    own = {"status": "unchecked", "reason": "It gives no outputs.", "method": "regex"}
    text = table(
        TORCH,
        timed("twin", steady(32.5, 0.2), against=TORCH),
        timed("shaky", steady(32, 4), against=TORCH),
        timed("theirs", steady(40, 0.1), against=TORCH, **own),
        timed("aiter", 30, against=TORCH, check=Check(habits=["truncates its int8 codes"])),
    )
    assert cells(text, "twin")[-2] == "=1.00×"
    assert cells(text, "shaky")[-2] == "?1.02×"
    assert cells(text, "theirs")[1::4] == ["*40.0 ± 0.1", "unchecked"]
    assert cells(text, "aiter")[-1] == "ok (habit)"
    for said in ("= the same", "? too noisy", "* timed by", "truncates its", "different methods"):
        assert said in prose(text)


def test_methods_may_differ_between_devices():
    text = table(TORCH, timed("cpu_native", 900, device="cpu", method="clock"))
    assert "warning" not in text
    assert "cold cache, graph replay, CPU clock" in text


def test_a_check_alone_has_no_columns_of_times():
    wrong = Check(outputs={"y": OutputError(worst_share=None)})
    text = table(
        untimed("torch", "ok", device="gpu"),
        untimed("mine", "wrong", "y[0] is NaN.", device="gpu", check=wrong),
        timed=False,
    )
    assert "checked, not timed" in text and "µs" not in text
    assert cells(text, "torch")[1:] == ["50%", "ok"]
    assert cells(text, "mine")[1:] == ["not finite", "wrong"]


def test_a_sweep_of_checks_ends_in_counts():
    rows = [untimed("mine", status, "Off.", case(n, 8)) for n, status in enumerate(["ok", "wrong"])]
    text = table(*rows, untimed("mine", "ok", None, case(9, 8)), timed=False)
    assert cells(text, "1×8") == ["1×8", "wrong"]
    assert cells(text, "mine") == ["mine", "2", "1", "50%"]


def test_an_emulated_row_among_timed_ones_says_why_it_has_no_time():
    assert "triton: checked, not timed." in table(TORCH, untimed("triton", "ok", device="cpu"))


def test_warnings_follow_reasons_and_are_said_once():
    noisy = {"warnings": ["Another process is on the device."] * 2}
    rows = [timed("a", 1, **noisy), timed("b", 2, **noisy), untimed("c", "failed", "It crashed.")]
    assert table(*rows, complete=False, tolerance=4).endswith(
        "c: failed. It crashed.\n\n"
        "warning: this run is incomplete: it was interrupted, so some rows are missing.\n"
        "warning: this run widened the error bound 4 times (--tolerance).\n"
        "warning: a, b: Another process is on the device.\n"
    )


def test_a_compilers_error_keeps_its_layout_and_both_ends():
    error = "nvcc failed:\r\nk.cu(3): error\n  int x = ;\n          ^\n" + "note\n" * 99 + "1 error"
    text = table(untimed("k.cu", "failed", error))
    assert "nvcc failed:\n    k.cu(3): error\n      int x = ;\n              ^\n" in text
    assert "(80 more lines in --format json)" in text and text.endswith("    1 error\n")


def test_a_sweep_and_its_summary():
    rows = []
    for size, time_us in ((1, 5), (2, 20), (3, 1.25), (4, None)):
        base = timed("torch", steady(10, 0.1), case(size, 64), against="self")
        mine = untimed("mine", "unsupported", "Too wide.", base.case)
        rows += [base, timed("mine", time_us, base.case, against=base) if time_us else mine]
    text = table(*rows)
    assert cells(text, "shape") == ["shape", "torch", "mine"]
    assert cells(text, "2×64") == ["2×64", "•10.0", "20.00", "0.50×"]
    assert cells(text, "4×64") == ["4×64", "10.0", "–"]
    assert cells(text, "1") == [
        "1",
        "mine",
        "2.00×",
        "2 of 3",
        "0.50×",
        "2×64 bfloat16",
        "ran 3 of 4",
    ]
    assert cells(text, "2") == ["2", "torch", "1.00×", "1 of 3", "0.12×", "3×64 bfloat16"]
    assert "NVIDIA H200, cold cache, graph replay" in text


def test_only_parameters_that_differ_or_are_on_are_shown():
    cases = [case(8, 8, residual=True), case(8, 8, residual=True, quant="dynamic")]
    cases += [case(n, 8, op="layernorm", eps=eps) for n, eps in ((1, 1e-5), (2, 1e-6))]
    text = table(*(timed("a", 1, on) for on in cases))
    norm, layer = text.split("layernorm")
    assert norm.startswith("rmsnorm  bfloat16  residual") and "quant=dynamic" in norm
    assert "eps" not in norm and "none" not in text
    assert "eps=1e-05" in layer and "residual" not in layer
    assert "axis=0" in table(timed("a", 1, case(8, 8, op="softmax", axis=0)))


def test_what_repeats_over_cases_is_said_once_with_a_count():
    rows = [untimed("gone", "unavailable", "No toolkit.", case(n, 8)) for n in range(40)]
    rows += [untimed("bad", "wrong", f"y[{n}] is {n / 7}.", case(n, 8)) for n in range(30)]
    assert table(*rows).endswith(
        "gone: unavailable (40 cases). No toolkit.\n"
        "bad: wrong (30 cases, such as rmsnorm 0×8 bfloat16). y[0] is 0.0.\n"
    )


def test_many_backends_are_rows_and_many_cases_go_on_in_further_tables():
    rows = [timed(f"b{n}", 100 + n, case(size, 8)) for size in range(20) for n in range(20)]
    narrow, wide = table(*rows, width=100), table(*rows, width=200)
    assert (narrow.count("\nbackend "), wide.count("\nbackend ")) == (2, 1)
    assert cells(wide, "b7") == ["b7", *["107.0"] * 20]
    assert narrow.count(" 107.0") == 20


@pytest.mark.parametrize("width", [60, 80, 200])
def test_labels_lose_what_they_share_and_a_note_names_few_backends(width):
    names = [f"kernels/file.cu[WARPS=4,KIND={n}]" for n in range(25)]
    noisy = {"against": TORCH, "warnings": ["It is noisy."]}
    rows = [timed(name, steady(20 + n, 0.2), **noisy) for n, name in enumerate(names)]
    text = table(TORCH, *rows, width=width)
    assert cells(text, "KIND=24")[1] == "44.0 ± 0.2"
    assert "share: kernels/file.cu[WARPS=4,…]" in prose(text)
    assert "25 backends, such as kernels/file.cu[WARPS=4,KIND=0]: It is noisy." in prose(text)


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["tries/a.py:kernel", "tries/ab.py:kernel", "torch"], ["a.py", "ab.py", "torch"]),
        (["k.py:one", "k.py:only"], ["one", "only"]),
        (["k.py:f(x, y)", "k.py:f(y, x)"], ["f(x, y)", "f(y, x)"]),
        (["k.py:torch", "k.py:mine", "torch"], ["k.py:torch", "k.py:mine", "torch"]),
        (["a.cu[N=1]", "b.cu[N=1]"], ["a.cu[N=1]", "b.cu[N=1]"]),
    ],
)
def test_shortened_labels_still_tell_backends_apart(names, short):
    assert list(backend_labels(names)[0].values()) == short


def test_a_label_wraps_before_its_bracket_and_only_where_it_must():
    rows = [TORCH, timed("kernels/norms/file.cu[KIND=0]", steady(20, 0.1), against=TORCH)]
    assert cells(table(*rows, width=100), "kernels/norms/file.cu[KIND=0]")
    narrow = table(*rows, width=60).split("-\n")[1]
    assert "[KIND=0]" in narrow and "norms/file.cu[KIND" not in narrow and "20.0 ± 0.1" in narrow


@pytest.mark.parametrize(
    ("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_a_terminal_gives_its_width_and_gets_colour(tmp_path, environment, coloured):
    (path,) = saved(tmp_path, varied())
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 72, 0, 0))
    with ThreadPoolExecutor() as pool, os.fdopen(ours, "rb", buffering=0) as screen:

        def read():
            data = b""
            with suppress(OSError):  # How Linux says that the other end is closed.
                while part := screen.read(4096):
                    data += part
            return data.decode().replace("\r", "")

        reading = pool.submit(read)
        plain = {"COLUMNS": "", "TERM": "xterm", "NO_COLOR": ""}
        xbench("report", path, stdout=theirs, **plain | environment)
        os.close(theirs)
        shown = reading.result()
    assert ("\x1b[32m" in shown and "\x1b[31mwrong" in shown) == ("\x1b" in shown) == coloured
    piped = xbench("report", path, COLUMNS="72").stdout
    assert [line.rstrip() for line in click.unstyle(shown).splitlines()] == piped.splitlines()


def test_a_run_is_named_by_the_test_that_made_it():
    whole = report(timed("a", 1, run="one"), timed("a", 2, run="two"))
    for key, run in whole.runs.items():
        run.settings = {"test": f"tests/test_k.py::test_{key}"}
    assert cells(render(whole, "table"), "a (test_two)")


@pytest.mark.parametrize("sizes", [(1,), (1, 2)])
def test_one_backend_on_several_hosts_and_in_several_runs_loses_no_row(sizes):
    places = [("gpu", "r"), ("twin", "r"), ("gpu", "later"), ("amd", "r")]
    rows = [
        timed("torch", 100 * size + 11 * n, case(size, 8), device=device, run=run)
        for size in sizes
        for n, (device, run) in enumerate(places)
    ]
    text = table(*rows)
    assert all(re.search(f"[ •]{row.timing.median_us:.1f}", text) for row in rows)
    for label in ("H200 on one", "H200 on two", "run 2: later"):
        assert label in text


def test_long_names_fold_and_figures_do_not():
    base = timed("a/" * 40 + "k.py:norm", 10, against="self", device="cpu", wall_us=99)
    text = table(base, timed("核" * 60, steady(5, 0.1), against=base, device="cpu"))
    assert "5.0 ± 0.1" in text and "Intel Xeon Platinum 8375C" in text
    assert text.split("\n\n")[2].count("核") == 60


def test_a_name_cannot_steer_the_terminal():
    name = "a\x1b[2J\rb\u202e\x9b"
    text = table(untimed(name, "failed", name), timed("b", 1, warnings=[name]))
    assert text.replace("\n", "").isprintable()
    assert r"a\x1b[2J\rb\u202e\x9b" in text


def test_harmless_spaces_and_joiners_are_not_spelled_out():
    assert "a b\u200cc: failed" in table(untimed("a\xa0b\u200cc", "failed", "No."))


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("whole", [Report(), varied()], ids=["empty", "varied"])
def test_every_format_gives_a_document(whole, format_name):
    text = render(whole, format_name)
    assert text.endswith("\n") and ("cuda_native" in text) == bool(whole.results)


NAMES = st.text(max_size=120)
TIMES = st.lists(st.floats(1e-4, 1e10), min_size=6, max_size=6)
CASES = st.builds(case, st.integers(0, 2), quant=st.sampled_from(["none", "x" * 70]))
DEVICES = st.sampled_from(["gpu", "twin", "cpu", "unlisted", None])
ROWS = st.builds(
    timed, NAMES, TIMES, CASES, against=st.sampled_from([None, "self", TORCH]), device=DEVICES
) | st.builds(untimed, NAMES, st.sampled_from(["ok", "wrong", "unsupported"]), NAMES, CASES)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(ROWS, min_size=1, max_size=6), st.integers(40, 220))
def test_any_report_fits_the_terminal_and_is_only_text(rows, width):
    assert re.sub("[\n\u200c\u200d]", "", table(*rows, width=width)).isprintable()


def test_a_row_says_which_of_its_librarys_kernels_ran():
    text = table(TORCH, timed("liger", 30, against=TORCH, implementation="CuTe DSL"))
    assert "liger: implementation. CuTe DSL" in prose(text)


def test_hosts_that_made_different_inputs_are_named():
    def on(device, digest):
        return timed("torch", 5.0, device=device, check=Check(inputs_digest=digest))

    assert "different inputs" not in render(report(on("gpu", "a"), on("cpu", "a")), "table")
    assert "made different inputs" in render(report(on("gpu", "a"), on("cpu", "b")), "table")
