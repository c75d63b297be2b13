"""Running a demo: through one `--serve` process, or in a new process for each request."""

import shlex
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from xbench.backends.native.contract import Answer, Description, json_object, parse, read_line
from xbench.errors import Failed, Unsupported, Wrong
from xbench.processes import (
    MOST_OUTPUT_BYTES,
    Program,
    Tail,
    TimeBudget,
    describe_exit,
    kill_tree,
    with_output,
)

_EXIT_WAIT_S = 2.0


class Client(AbstractContextManager["Client"]):
    def __init__(self, program: Program, description: Description, timeout_s: float) -> None:
        self.description = description
        self.serves = "--serve" in description.flags
        self._program, self._timeout_s = program, timeout_s
        self._budget: TimeBudget | None = None
        self._server: tuple[subprocess.Popen[bytes], Tail] | None = None

    @property
    def pid(self) -> int | None:
        return self._server[0].pid if self._server else None

    def begin_case(self) -> None:
        """Later runs share one --timeout. Before the first case, each run has its own."""
        self._budget = TimeBudget(self._timeout_s)

    def ask(self, flags: Sequence[str]) -> Answer:
        budget = self._budget or TimeBudget(self._timeout_s)
        if not self.serves:
            return read_line(self._program.run(flags, budget), Answer)
        try:
            return self._ask_server(flags, budget)
        except Failed:
            # A device error cannot be cleared, so the next case gets a new process.
            self.stop()
            raise

    def survives(self, failing: Sequence[str], valid: Sequence[str]) -> bool:
        """Whether a server still answers after a request that fails."""
        budget = TimeBudget(self._timeout_s)
        with suppress(Failed, Unsupported, Wrong):
            self._ask_server(failing, budget)
        try:
            self._ask_server(valid, budget)
        except (Failed, Unsupported, Wrong):
            assert self._server is not None
            return self._server[0].poll() is None
        return True

    def _ask_server(self, flags: Sequence[str], budget: TimeBudget) -> Answer:
        if self._server is None:
            process = self._program.start(["--serve"], subprocess.PIPE)
            assert process.stderr is not None
            self._server = process, Tail(process.stderr)
        process, errors = self._server
        assert process.stdin is not None and process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(shlex.join(flags).encode(errors="surrogateescape") + b"\n")
            process.stdin.flush()
        other_output = ""
        # A vendor's runtime may print on standard output too.
        with budget.watching(process):
            while line := process.stdout.readline(MOST_OUTPUT_BYTES).decode(errors="replace"):
                if (found := json_object(line)) is not None:
                    return parse(found, Answer)
                other_output = (other_output + line)[-2000:]
            status = process.wait()
        output = other_output + errors.text()
        budget.check(output)
        raise Failed(with_output(f"the demo {describe_exit(status)} under --serve", output))

    def stop(self) -> None:
        if self._server is None:
            return
        (process, _), self._server = self._server, None
        assert process.stdin is not None and process.stdout is not None
        # It exits by itself when its input is closed, which lets an attached profiler finish.
        with suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_EXIT_WAIT_S)
        kill_tree(process)
        process.stdout.close()

    def __exit__(self, *exception: object) -> None:
        self.stop()
