"""What happens around a run, and is no fault of a kernel's."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.command import COMMAND, QUICK, by_backend, environment, refusal, strict_json
from tests.support.live_run import ended, started, wait_until
from tests.support.programs import write_config

CASE = ("rmsnorm", "--shape", "4x8", "--dtype", "float32", *QUICK)


def waiting_program(folder):
    """The backend `waits`, which makes the file `began` and then waits for the file `go`."""
    script = "touch began; until [ -e go ]; do sleep 0.02; done; echo 1 us"
    table = {"command": ["sh", "-c", script], "dtypes": ["float32"], "device": "cpu"}
    write_config(folder, {"waits": table}, reads="regex", pattern=r"(?P<time>\S+) (?P<unit>us)")
    return "--backends", "waits"


def test_time_in_which_a_run_is_suspended_does_not_count(tmp_path):
    with started(*CASE, *waiting_program(tmp_path), "--timeout", 8, cwd=tmp_path) as run:
        wait_until((tmp_path / "began").exists, "the program to start")
        tree = [command := psutil.Process(run.pid), *command.children(recursive=True)]
        for number, pause_s in ((signal.SIGSTOP, 9), (signal.SIGCONT, 0.3)):
            for process in tree:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            time.sleep(pause_s)
        (tmp_path / "go").touch()
        assert by_backend(ended(run, 0))["waits"]["status"] == "unchecked"


def test_a_second_run_with_the_same_output_is_refused(tmp_path):
    flags = (*CASE, *waiting_program(tmp_path), "--output")
    (folder := tmp_path / "out").mkdir()
    (tmp_path / "link").symlink_to("out/r.json")
    with started(*flags, "out/r.json", cwd=tmp_path) as killed:
        wait_until((tmp_path / "began").exists, "the program to start")
        for same in (["out/r.json"], ["link", "--resume"]):
            assert "another run is writing" in refusal("compare", *flags, *same, cwd=tmp_path)
        killed.kill()
    assert list(folder.iterdir()) == []
    (tmp_path / "go").touch()
    with started(*flags, "out/r.json", cwd=tmp_path) as run:
        assert len(ended(run, 0)["results"]) == 1
    assert [path.name for path in folder.iterdir()] == ["r.json"]


def unread_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    os.dup2(write_end, 2)


@pytest.mark.parametrize(
    ("break_it", "flags"),
    [
        (unread_pipe, []),
        (lambda: os.close(2), ["--dry-run"]),
        (lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2), ["--dry-run"]),
    ],
)
def test_a_run_goes_on_without_standard_error(break_it, flags):
    # Two seeds give a warning.
    flags = [*CASE, "--backends", "torch", "--seed", "1", "--seed", "2", "--json", *flags]
    done = subprocess.run(
        [*COMMAND, "compare", *flags],
        stdout=subprocess.PIPE,
        env=environment(),
        preexec_fn=break_it,
        timeout=600,
    )
    assert done.returncode == 0 and strict_json(done.stdout)
