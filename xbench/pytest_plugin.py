"""The fixture `xbenchmark`, and `--xbench-output`: docs/python.md.

pytest loads this in every run where xbench is installed, so it imports little until it is used.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from xbench.api import Report
    from xbench.python_request import Backends, OpLike, Shapes
    from xbench.runner.kept_worker import KeptWorker

_REPORTS = pytest.StashKey[list[str]]()
"""As JSON, in which xdist can pass them on."""


def _variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}


# What a shell has too, as pytest imports this before any conftest.py.
_FIRST_VARIABLES, _FIRST_PATH = _variables(), set(sys.path)


class XBenchmark:
    """`xbench.compare` and `xbench.check`, in a worker. Each fails the test unless all is right."""

    def __init__(self, request: pytest.FixtureRequest, worker: KeptWorker) -> None:
        self._request, self._worker = request, worker

    def compare(
        self,
        op: OpLike | None = None,
        backends: Backends | None = None,
        shape: Shapes = (),
        dtype: object = (),
        *,
        fail_slower: float | str | None = None,
        **keywords: Any,
    ) -> Report:
        __tracebackhide__ = True
        return self._judged(self._run(op, backends, shape, dtype, keywords, True), fail_slower)

    def check(
        self,
        op: OpLike | None = None,
        backends: Backends | None = None,
        shape: Shapes = (),
        dtype: object = (),
        **keywords: Any,
    ) -> Report:
        __tracebackhide__ = True
        return self._judged(self._run(op, backends, shape, dtype, keywords, False), None)

    def _run(
        self,
        op: OpLike | None,
        backends: Backends | None,
        shape: Shapes,
        dtype: object,
        keywords: dict[str, Any],
        timed: bool,
    ) -> Report:
        import filelock

        from xbench.api import displayable
        from xbench.python_request import InTest, run_request
        from xbench.schema.result import Reproducer
        from xbench.toolchain.cache import cache_dir

        folder = self._request.getfixturevalue("tmp_path_factory").mktemp("xbench")
        keywords = keywords if timed else {"save_inputs": folder, **keywords}
        variants, config = keywords.pop("variants", None), keywords.pop("config", None)
        # A test that names no device may get any machine's first, or the CPU.
        index = str(keywords.get("device")).partition(":")[2] or "0"
        with filelock.FileLock(cache_dir() / f"device-{index}.lock"):
            test = InTest(self._worker, folder, getattr(self._request.node, "module", None))
            report = run_request(
                op, backends, shape, dtype, variants, config, keywords, timed, test
            )

        for run in report.runs.values():
            run.settings["test"] = self._request.node.nodeid
        if not self._is_as_in_a_shell():
            for row in report.results:
                if (reproducer := Reproducer.of(row)) is not None:
                    reproducer.model_copy(update={"command": None}).attach(row)
        return displayable(report)

    def _is_as_in_a_shell(self) -> bool:
        """Whether a command typed in pytest's place has this folder, environment and path."""
        config = self._request.config
        folder = config.invocation_params.dir
        added = {*map(Path, set(sys.path) - _FIRST_PATH), *config.getini("pythonpath")}
        same_imports = added <= {folder, self._request.path.parent}
        return same_imports and Path.cwd() == folder and _variables() == _FIRST_VARIABLES

    def _judged(self, report: Report, fail_slower: float | str | None) -> Report:
        __tracebackhide__ = True
        self._request.config.stash[_REPORTS].append(report.model_dump_json())
        try:
            report.assert_ok(fail_slower)
        except AssertionError as error:
            node, folder = self._request.node, self._request.config.invocation_params.dir
            name = node.nodeid.partition("::")[2]
            test = shlex.quote(f"{os.path.relpath(node.path, folder)}::{name}")
            again = "" if "To repeat it" in str(error) else f"\n  To repeat it:\n    pytest {test}"
            raise AssertionError(f"{error}{again}") from None
        return report


@pytest.fixture(scope="session")
def _xbench_worker() -> Iterator[KeptWorker]:
    from xbench.runner.kept_worker import KeptWorker

    with KeptWorker() as worker:
        yield worker


@pytest.fixture
def xbenchmark(request: pytest.FixtureRequest, _xbench_worker: KeptWorker) -> XBenchmark:
    """Check and time kernels with `xbenchmark.compare(…)` or `xbenchmark.check(…)`."""
    return XBenchmark(request, _xbench_worker)


def pytest_addoption(parser: pytest.Parser) -> None:
    help_text = "save the results of all xbenchmark tests as one report"
    parser.getgroup("xbench").addoption("--xbench-output", metavar="FILE", help=help_text)


def _output(config: pytest.Config) -> Path | None:
    given = config.getoption("xbench_output")
    return config.invocation_params.dir / given if given else None


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_REPORTS] = []
    if (path := _output(config)) is not None:
        from xbench.errors import UsageError
        from xbench.storage.output import check_writable

        try:
            check_writable(path)
        except UsageError as error:
            raise pytest.UsageError(f"--xbench-output: {error}") from None


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    node.config.stash[_REPORTS] += getattr(node, "workeroutput", {}).get("xbench", [])


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if (path := _output(config)) is None or config.option.collectonly:
        return
    if hasattr(config, "workeroutput"):
        config.workeroutput["xbench"] = config.stash[_REPORTS]
        return
    from xbench.report.merging import merge
    from xbench.schema.report import Report
    from xbench.storage.output import Output

    Output(path, merge(map(Report.model_validate_json, config.stash[_REPORTS]))).close()
