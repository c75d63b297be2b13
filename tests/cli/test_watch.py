"""`--watch`, through the real command."""

import signal

import psutil

from tests.support.command import QUICK
from tests.support.live_run import started, wait_for_ends

KERNEL = """import os, time, torch
from steps import FACTOR
def kernel(x, weight, eps):
    %s
    return torch.rms_norm(x, [64], weight, eps) * FACTOR
"""


def test_it_reruns_on_each_save_survives_every_failure_and_leaves_nothing(tmp_path):
    def save(name, text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").replace(tmp_path / name)

    def next_run():
        lines = []
        while not (line := run.stdout.readline()).startswith("Watching"):
            assert line and "Traceback" not in line, lines
            lines.append(line)
        return " ".join("".join(lines).split())

    (tmp_path / "tmp").mkdir()
    save("steps.py", "FACTOR = 1")
    save("k1.py", KERNEL % "time.sleep(0.02)")
    flags = ("rmsnorm", "--shape", "4x64", "--device", "cpu", "--threads", 1, *QUICK, "--watch")
    flags += ("--backends", "k*.py:kernel", "--timeout", 4)
    env = {"TMPDIR": str(tmp_path / "tmp")}
    with started(*flags, cwd=tmp_path, env=env, as_table=True) as run:
        assert next_run().count(" ok") == 1
        family = psutil.Process(run.pid).children(recursive=True)
        save("k1.py", KERNEL % "pass")
        assert next_run().count("faster") == 2
        save("steps.py", "FACTOR = 2")
        assert "wrong was ok" in next_run()
        save("steps.py", "FACTOR = (")
        assert "SyntaxError" in next_run()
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
