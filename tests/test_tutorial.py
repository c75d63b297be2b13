"""docs/tutorial.md runs as it is written, and the manual's links resolve.

A fenced block of the tutorial is a file (named by its first line), a diff of one, or a console
session. A command with `--watch` keeps running through later blocks, until the page shows `^C`.
"""

import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.command import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
# With xdist every core has a process already, and more threads would only wait for each other.
VARIABLES = {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1", "COLUMNS": "100", "NO_COLOR": "1"}
# What is the same on every machine: no time, speedup, rank or device.
KEY_LINES = [
    r"^\W*(norm\.cpp|torch) .* (ok|wrong|failed|timeout|unsupported|unavailable)$",
    r"^(norm\.cpp): (wrong on \w+ \S+ \w+)",
    r"(vs last run) +(vs best so far)",
    r"^Watching .*",
    r"^\d+ (?:passed|failed)",
]


def key_lines(text):
    return {found for pattern in KEY_LINES for found in re.findall(pattern, text, re.M)}


class Terminal:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.process = folder, stack, None
        self.statuses = []

    def save(self, name, text):
        """In one step, so that `--watch` never sees half of it."""
        (self.folder / "unsaved").write_text(text)
        (self.folder / "unsaved").replace(self.folder / name)

    def patch(self, diff):
        header, *lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        text = (self.folder / (name := header.split()[1])).read_text()
        assert text.count(old) == 1, diff
        self.save(name, text.replace(old, new))

    def play(self, session):
        for step in filter(None, re.split(r"^(?=\$ |\^C)", session, flags=re.M)):
            typed, _, shown = step.replace("\\\n", "").partition("\n")
            if typed == "^C":
                self.process.send_signal(signal.SIGINT)
            elif typed == "$ echo $?":
                rest = self.process.stdout.read()
                self.statuses.append(self.process.wait())
                assert self.statuses[-1] == int(shown), rest
            elif typed.startswith("$ "):
                self.start(shlex.split(typed[2:]))
                self.expect(shown)
            else:
                self.expect(step)

    def start(self, words):
        process = subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=self.folder,
            env=environment(**VARIABLES),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.process = self.stack.enter_context(process)
        self.stack.callback(process.kill)

    def expect(self, shown):
        printed = ""
        for line in self.process.stdout:
            printed += line
            if line.startswith("Watching"):
                break
        assert "Traceback" not in printed, printed
        assert key_lines(shown) and key_lines(shown) <= key_lines(printed), printed


def test_the_tutorial_runs_as_written(tmp_path):
    with ExitStack() as stack:
        terminal = Terminal(tmp_path, stack)
        for language, text in FENCED.findall((ROOT / "docs/tutorial.md").read_text("utf-8")):
            if language == "console":
                terminal.play(text)
            elif language == "diff":
                terminal.patch(text)
            else:
                terminal.save(re.match(r"(?://|#) (\S+)\n", text)[1], text)
    assert terminal.statuses == [1, 0, 130, 0]
    assert list(tmp_path.glob("xbench-failures/*")) and (tmp_path / "run.json").is_file()


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
