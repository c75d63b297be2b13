"""`--watch`, through the real command."""

import shutil
import signal
from functools import partial

import psutil
import watchfiles

from tests.support.command import QUICK
from tests.support.live_run import started, wait_for_ends, wait_until
from xbench.cli import watch

KERNEL = """import os, time, torch
from steps import FACTOR
def kernel(x, weight, eps):
    %s
    return torch.rms_norm(x, [64], weight, eps) * FACTOR
"""


def save_in(folder, name, text):
    (folder / "new").write_text(text)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / "new").replace(folder / name)


def output_of_next(run):
    lines = []
    while not (line := run.stdout.readline()).startswith("Watching"):
        assert line and "Traceback" not in line, lines
        lines.append(line)
    return " ".join("".join(lines).split())


def test_it_reruns_on_each_save_survives_every_failure_and_leaves_nothing(tmp_path):
    save = partial(save_in, tmp_path)
    (tmp_path / "tmp").mkdir()
    save("steps.py", "FACTOR = 1")
    save("k1.py", KERNEL % "time.sleep(0.02)")
    flags = ("rmsnorm", "--shape", "4x64", "--device", "cpu", "--threads", 1, *QUICK, "--watch")
    flags += ("--backends", "k*.py:kernel", "--timeout", 4)
    env = {"TMPDIR": str(tmp_path / "tmp")}
    with started(*flags, cwd=tmp_path, env=env, as_table=True) as run:
        next_run = partial(output_of_next, run)
        assert next_run().count(" ok") == 1
        family = psutil.Process(run.pid).children(recursive=True)
        save("k1.py", KERNEL % "pass")
        assert next_run().count("faster") == 2
        save("steps.py", "FACTOR = 2")
        assert "wrong was ok" in next_run()
        save("steps.py", "FACTOR = (")
        assert "SyntaxError: '(' was never closed (steps.py, line 1)" in next_run()
        (tmp_path / "k1.py").write_text("import os\ndef kernel(x, weight): os.abort()")
        assert "SIGABRT" in next_run()
        assert psutil.Process(run.pid).children() == family[:1]
        save("steps.py", "FACTOR = 1")
        save("k1.py", KERNEL % "time.sleep(600)")
        assert "timeout was failed" in next_run()
        save("k1.py", KERNEL % "time.sleep(0.02)")
        assert "slower" in next_run().partition("was timeout")[2]
        save("k2.py", KERNEL % "pass")
        assert "k2.py:kernel" in next_run()
        family += psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
    wait_for_ends(family)
    assert not list((tmp_path / "tmp").iterdir())


def test_it_follows_packages_sys_path_and_a_folder_that_was_away(tmp_path):
    save = partial(save_in, tmp_path)
    save("lib/steps.py", "FACTOR = 1")
    save("pkg/__init__.py", "import sys; sys.path.insert(0, 'lib')")
    save("pkg/k.py", KERNEL % "pass")
    flags = ("rmsnorm", "--shape", "4x64", "--device", "cpu", "--threads", 1, *QUICK, "--watch")
    flags += ("--backends", "pkg.k:kernel", "--timeout", 3)
    with started(*flags, cwd=tmp_path, as_table=True) as run:
        next_run = partial(output_of_next, run)
        assert " ok" in next_run()
        save("lib/steps.py", "FACTOR = 2")
        assert "wrong was ok" in next_run()
        shutil.rmtree(tmp_path / "lib")
        assert "No module named 'steps'" in next_run()
        save("lib/steps.py", "FACTOR = 1")
        assert "was failed" in next_run()
        (tmp_path / "pkg/k.py").unlink()
        assert "pkg has no module k" in next_run()
        save("pkg/k.py", KERNEL % "pass")
        assert " ok" in next_run()
        save("pkg/__init__.py", "import time; time.sleep(600)")
        assert "did not finish loading in 3 s" in next_run()


def test_a_save_ends_a_run_that_hangs(tmp_path):
    save = partial(save_in, tmp_path)
    save("steps.py", "FACTOR = 1")
    save("k.py", KERNEL % "open('hanging', 'w'); time.sleep(600)")
    flags = ("rmsnorm", "--shape", "4x64", "--device", "cpu", "--threads", 1, *QUICK, "--watch")
    with started(*flags, "--backends", "k.py:kernel", cwd=tmp_path, as_table=True) as run:
        wait_until((tmp_path / "hanging").exists, "the hang")
        family = psutil.Process(run.pid).children(recursive=True)
        save("k.py", KERNEL % "pass")
        said = output_of_next(run)
        assert "starts again" in said and " ok" in said and "timeout" not in said
        wait_for_ends(family)


def test_a_folder_may_go_just_before_it_is_watched(tmp_path, monkeypatch):
    (folder := tmp_path / "lib").mkdir()
    really_watch = watchfiles.watch

    def too_late(*folders, **options):
        shutil.rmtree(folder, ignore_errors=True)
        return really_watch(*folders, **options)

    monkeypatch.setattr(watchfiles, "watch", too_late)
    assert next(watch._events({tmp_path, folder})) is False
