"""`--output` and `--resume`, through the real command line."""

import json
import random
import resource
import signal
import time

import pytest

import xbench
from tests.support.command import QUICK, compare, refusal, strict_json
from tests.support.command import xbench as command
from tests.support.live_run import ended, rows_of, started, statuses, wait_for_rows

WIDTHS = range(8, 168, 8)
KERNEL = """
import torch
from helper import SCALE

def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps) * SCALE
"""
FLAGS = ("rmsnorm", "--num-tokens", 4, "--hidden", "8..160+8", "--dtype", "float32", *QUICK)
FLAGS += ("--device", "cpu", "--backends", "torch,k.py:norm,torch_npu", "--output", "run.json")


def with_kernel(folder):
    (folder / "k.py").write_text(KERNEL)
    (folder / "helper.py").write_text("SCALE = 1")
    return folder


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The text of a run that was left alone. With no file yet, --resume starts one."""
    folder = with_kernel(tmp_path_factory.mktemp("alone"))
    report = compare(*FLAGS, "--resume", cwd=folder)
    assert len(report["results"]) == 3 * len(WIDTHS)
    assert not (folder / "run.json.journal").exists()
    text = (folder / "run.json").read_text()
    assert json.loads(text) == report
    return text


def on_disk(folder):
    path = folder / "run.json"
    return xbench.load(path).model_dump(mode="json") if path.exists() else {"results": []}


def assert_same_rows(report, alone):
    mine, theirs = rows_of(report), rows_of(json.loads(alone))
    assert list(statuses(mine).items()) == list(statuses(theirs).items())
    for key, row in mine.items():
        assert row["check"] == theirs[key]["check"]
    assert [run["complete"] for run in report["runs"].values()] == [True]


def test_a_run_killed_at_random_moments_ends_with_the_same_rows(alone, tmp_path):
    chance, folder, kept = random.Random(6), with_kernel(tmp_path), []
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        # Some cases on, and then anywhere within the next.
        goal = min(len(kept) + 3 * chance.randint(1, 2), 3 * len(WIDTHS))
        with started(*FLAGS, "--resume", cwd=folder) as run:
            wait_for_rows(folder / "run.json", goal)
            time.sleep(chance.uniform(0, 0.04))
            run.send_signal(number)
            run.communicate()
        found = on_disk(folder)
        assert found["results"][: len(kept)] == kept and len(found["results"]) >= goal
        if not kept:
            assert [run["complete"] for run in found["runs"].values()] == [False]
            assert strict_json(command("report", "run.json", "--json", cwd=folder).stdout) == found
        kept = found["results"]
        # And once more before it has done anything.
        with started(*FLAGS, "--resume", cwd=folder) as run:
            time.sleep(chance.uniform(0, 0.8))
    report = compare(*FLAGS, "--resume", cwd=folder)
    assert report["results"][: len(kept)] == kept
    assert_same_rows(report, alone)
    assert not (folder / "run.json.journal").exists()


def test_a_full_disk_spares_the_old_file_and_the_finished_cases(alone, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    (with_kernel(tmp_path) / "run.json").write_text(alone)
    # The limit would cut Python's caches short too.
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    with started(*FLAGS, cwd=tmp_path, env=variables, preexec_fn=limit_files) as run:
        output, errors = run.communicate()
    assert run.returncode == 2 and "File too large" in errors and "--resume" in errors
    assert (tmp_path / "run.json").read_text() == alone
    assert (tmp_path / "run.json.journal").stat().st_size == 20_000
    kept = on_disk(tmp_path)["results"]
    assert kept and kept == strict_json(output)["results"][:-3]

    with started(*FLAGS, "--resume", cwd=tmp_path) as run:
        report = ended(run, status=0)
    assert report["results"][: len(kept)] == kept
    assert_same_rows(report, alone)


def test_a_finished_run_is_left_as_it_is(alone, tmp_path):
    (with_kernel(tmp_path) / "run.json").write_text(alone)
    compare(*FLAGS, "--resume", cwd=tmp_path)
    assert (tmp_path / "run.json").read_text() == alone


@pytest.mark.parametrize(
    ("flags", "helper", "cause"),
    [
        (("--seed", 1), "SCALE = 1", "--seed was 0, and is now 1"),
        (("--eps", "1e-5"), "SCALE = 1", "it has other cases"),
        (("--backends", "torch_eager"), "SCALE = 1", "it has other backends"),
        (("--hosts", "local"), "SCALE = 1", "it has other --hosts"),
        ((), "SCALE = 2", "file has changed"),
    ],
)
def test_a_file_from_other_settings_is_refused(alone, tmp_path, flags, helper, cause):
    (with_kernel(tmp_path) / "run.json").write_text(alone)
    (tmp_path / "helper.py").write_text(helper)
    assert cause in refusal("compare", *FLAGS, *flags, "--resume", cwd=tmp_path)
    assert (tmp_path / "run.json").read_text() == alone


def test_a_device_whose_software_has_changed_is_refused(alone, tmp_path):
    report = json.loads(alone)
    del report["results"][3:]
    next(iter(report["devices"].values()))["software"]["torch"] = "1.0"
    (with_kernel(tmp_path) / "run.json").write_text(json.dumps(report))
    assert "torch was 1.0, and is now" in refusal("compare", *FLAGS, "--resume", cwd=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text()) == report


def test_resume_needs_a_file():
    assert "add --output FILE" in refusal("compare", "rmsnorm", "--resume")
