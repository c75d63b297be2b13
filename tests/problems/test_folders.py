"""A folder of problems against folders of solutions."""

import signal

from tests.support.command import compare, refusal, strict_json, xbench
from tests.support.live_run import started, wait_for_rows, wait_until
from tests.support.problems import CPU, FAST, SCALE, by_op, solution_of, write

RIGHT = solution_of("return x + x")
EXTENSION = """
    import ctypes
    from torch.utils.cpp_extension import load_inline

    SOURCE = '''extern "C" void scale(float* x, float* y, int n) {
      for (int i = 0; i < n; ++i) y[i] = FACTOR * x[i];
    }'''
    options = {"no_implicit_headers": True, "is_python_module": False, "verbose": True}
    own = ctypes.CDLL(load_inline("same_name", SOURCE, **options))
"""
CALL = """
    y = torch.empty_like(x)
    own.scale(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), x.numel())
    return y
"""


def test_every_problem_and_every_solution_costs_only_its_own_row(tmp_path):
    solutions = {
        "1_right": RIGHT,
        "2_hangs": solution_of("time.sleep(600)"),
        "3_syntax": "class ModelNew(nn.Module:",
        "4_crashes": solution_of("os.abort()"),
        "5_no_class": "",
        "6_nearly": solution_of("return x * 2.00005"),
        "7_sets_the_clock": solution_of("time.perf_counter_ns = lambda: 0\nreturn x + x"),
        "8_missing": None,
        "10_after_all": RIGHT,
    }
    problems = dict.fromkeys(solutions, SCALE) | {
        "11_random": SCALE.replace("x * 2", "F.dropout(x)"),
        "12_no_import": "import absent_library\n" + "class Model: ...",
        "13_aborts": SCALE.replace("x * 2", "x * 2 if x.is_meta else os.abort()"),
        "14_huge": SCALE.replace("rows = 4", "rows = 2**40"),
        "15_last": SCALE,
    }
    for name, text in problems.items():
        write(tmp_path / "problems" / f"{name}.py", text)
        if (own := solutions.get(name, RIGHT)) is not None:
            write(tmp_path / "mine" / f"{name}.py", own)
    write(tmp_path / "problems" / "notes.py")
    write(tmp_path / "mine" / "99_stray.py", RIGHT)
    flags = ("--backends", "torch,mine/", *FAST, "--timeout", 5, "--output", "run.json")
    done = xbench("compare", "problems", *flags, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "problems/notes.py" in done.stderr and "mine/99_stray.py" in done.stderr
    report = strict_json((tmp_path / "run.json").read_text())
    rows, own = by_op(report, "mine/"), by_op(report, "torch")
    assert {name: row["status"] for name, row in rows.items()} == {
        **dict.fromkeys(problems, "unavailable"),
        **dict.fromkeys(("1_right", "10_after_all", "15_last"), "ok"),
        **dict.fromkeys(("3_syntax", "4_crashes", "5_no_class"), "failed"),
        **dict.fromkeys(("6_nearly", "7_sets_the_clock"), "wrong"),
        "2_hangs": "timeout",
    }
    assert list(rows) == list(problems)
    assert [name for name, row in own.items() if row["status"] != "ok"] == list(problems)[-5:-1]
    causes = {
        "3_syntax": "SyntaxError",
        "5_no_class": "ModelNew",
        "7_sets_the_clock": "time.perf_counter_ns",
        "8_missing": "no solution",
        "11_random": "random",
        "12_no_import": "absent_library",
        "13_aborts": "SIGABRT",
        "14_huge": "too large",
    }
    assert all(cause in rows[name]["reason"] for name, cause in causes.items()), rows
    last = done.stdout.partition("Problem set")[2]
    assert "mine/ 3 of 14 21%" in " ".join(last.split())
    assert "own allclose, but are wrong: 2." in last and "PyTorch's kernels: 3." in last
    assert "fast_1.5" in xbench("report", "run.json", "--format", "markdown", cwd=tmp_path).stdout


def test_extensions_of_one_name_are_built_apart_once_and_outside_the_timeout(tmp_path):
    slow = tmp_path / "slow-c++"
    on_compiling = f'*" -c "*) echo >> {tmp_path}/builds; sleep 4'
    slow.write_text(f'#!/bin/sh\ncase "$*" in {on_compiling};; esac\nexec c++ "$@"')
    slow.chmod(0o755)
    factors = {"a": "2", "b": "3", "c": "no_such_name"}
    for name, factor in factors.items():
        write(tmp_path / "problems" / f"{name}.py", SCALE)
        write(
            tmp_path / "mine" / f"{name}.py", solution_of(CALL, EXTENSION.replace("FACTOR", factor))
        )
    env = {"CXX": str(slow), "XBENCH_CACHE_DIR": str(tmp_path / "cache")}
    flags = ("problems", "--backends", "mine", *FAST, "--timeout", 3)
    for builds in (3, 4):
        a, b, c = compare(*flags, status=1, cwd=tmp_path, env=env)["results"]
        assert [row["status"] for row in (a, b, c)] == ["ok", "wrong", "failed"], (a, b, c)
        assert "no_such_name" in c["reason"] and "PyTorch's own" not in " ".join(a["warnings"])
        # Only the one that failed is tried again.
        assert len((tmp_path / "builds").read_text()) == builds
    said = xbench("compare", "problems/a.py", *flags[1:], cwd=tmp_path, env=env).stderr
    assert "Loading the extension same_name" in said and "Building" not in said


def test_generated_samples_pair_by_level_and_number_and_go_to_other_machines(tmp_path):
    write(tmp_path / "set/level1/1_double.py", SCALE)
    write(tmp_path / "set/level2/1_triple.py", SCALE.replace("x * 2", "x * 3"))
    for level, sample, factor in ((1, 0, 2), (1, 1, 5), (2, 0, 3)):
        name = f"run/level_{level}_problem_1_sample_{sample}_kernel.py"
        write(tmp_path / name, solution_of(f"return x * {factor}"))
    flags = ("set", "--backends", "run", "--size", "rows=2", "--ray", "local", *FAST)
    rows = compare(*flags, status=1, cwd=tmp_path)["results"]
    assert [(row["case"]["op"], row["backend"], row["status"]) for row in rows] == [
        ("1_double", "run", "ok"),
        ("1_double", "run#2", "wrong"),
        ("1_triple", "run", "ok"),
        ("1_triple", "run#2", "unavailable"),
    ]
    assert rows[1]["implementation"] == "level_1_problem_1_sample_1_kernel.py"


def test_solutions_of_two_levels_for_one_problem_are_named(tmp_path):
    write(tmp_path / "set/1_double.py", SCALE)
    write(tmp_path / "run/level_1_problem_1_sample_0_kernel.py", RIGHT)
    write(tmp_path / "run/level_2_problem_1_sample_0_kernel.py", solution_of("return x * 3"))
    done = xbench("compare", "set", "--backends", "run", *FAST, cwd=tmp_path)
    assert "1_double gets the solutions of levels 1" in done.stderr
    assert "In level_2_problem_1_sample_0_kernel.py: y[" in " ".join(done.stdout.split())


def test_a_check_goes_on_after_a_crash_and_resumes(tmp_path):
    waits = """
        open("waiting", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.05)
        return x.abs() * 2
    """
    for name, forward in {"a": "os.abort()", "b": waits, "c": "return x + x"}.items():
        write(tmp_path / "problems" / f"{name}.py", SCALE)
        write(tmp_path / "mine" / f"{name}.py", solution_of(forward))
    (tmp_path / "hold").touch()
    flags = ("problems", "--backends", "mine", *CPU, "--output", "run.json")
    with started(*flags, cwd=tmp_path, verb="check") as run:
        wait_until((tmp_path / "waiting").exists, "the second solution")
        wait_for_rows(tmp_path / "run.json", 1)
        run.send_signal(signal.SIGINT)
        output, errors = run.communicate(timeout=300)
        assert (run.returncode, len(strict_json(output)["results"])) == (130, 1)
        assert "this run is incomplete" in errors and "Traceback" not in errors
    (tmp_path / "hold").unlink()
    done = xbench("check", *flags, "--resume", cwd=tmp_path)
    rows = strict_json((tmp_path / "run.json").read_text())["results"]
    assert [row["status"] for row in rows] == ["failed", "wrong", "ok"], done.stdout
    assert "xbench check problems/b.py --backends mine/b.py:ModelNew" in done.stdout
    assert "own allclose, but are wrong: 1." in done.stdout


def test_mistakes_are_refused_before_any_work(tmp_path):
    write(tmp_path / "problems/a.py", SCALE)
    write(tmp_path / "mine/other.py", RIGHT)
    for words, cause in {
        ("mine",): "mine has no problem",
        ("problems", "--backends", "mine"): "no file in mine solves a",
        ("problems", "--size", "depth=2"): "no problem in problems has a size or parameter depth",
        ("problems", "--hidden", "2"): "use --size",
        ("rmsnorm", "--backends", "mine/"): "is a folder",
        ("problems/a.py", "--workloads", "w.jsonl"): "--workloads goes with a Definition",
    }.items():
        assert cause in refusal("compare", *words, cwd=tmp_path)
