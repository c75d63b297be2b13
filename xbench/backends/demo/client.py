"""Asking a demo for a run: of one process that serves, or of a new process each time."""

import shlex
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from xbench.backends.demo.contract import Answer, Description, Parsed, json_object, parse
from xbench.backends.process import MOST_OUTPUT_BYTES, Program, Tail, ending, kill_tree, with_output
from xbench.schema.errors import Failed

_GOODBYE_S = 2.0


def run_once(program: Program, flags: Sequence[str], kind: type[Parsed]) -> Parsed:
    status, output, errors = program.run(flags)
    found = next(filter(None, map(json_object, reversed(output.splitlines()))), None)
    if found is None or (status != 0 and not {"error", "wrong"} & set(found)):
        problem = ending(status) if status else "printed no JSON line"
        asked = " for --describe" if kind is Description else ""
        raise Failed(with_output(f"the demo {problem}{asked}", f"{output[-2000:]}\n{errors}"))
    return parse(found, kind)


class Client(AbstractContextManager["Client"]):
    def __init__(self, program: Program, description: Description) -> None:
        self.description = description
        self.serves = "--serve" in description.flags
        self._program = program
        self._server: tuple[subprocess.Popen[bytes], Tail] | None = None

    @property
    def pid(self) -> int | None:
        return self._server[0].pid if self._server else None

    def ask(self, flags: Sequence[str]) -> Answer:
        if not self.serves:
            return run_once(self._program, flags, Answer)
        try:
            return self._ask_server(flags)
        except Failed:
            # A device fault sticks to its process, so the next case gets a new one.
            self.stop()
            raise

    def _ask_server(self, flags: Sequence[str]) -> Answer:
        if self._server is None:
            process = self._program.start(["--serve"], subprocess.PIPE)
            assert process.stderr is not None
            self._server = process, Tail(process.stderr)
        process, errors = self._server
        assert process.stdin is not None and process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(shlex.join(flags).encode(errors="surrogateescape") + b"\n")
            process.stdin.flush()
        chatter = ""
        # A vendor's runtime may print on standard output too.
        while line := process.stdout.readline(MOST_OUTPUT_BYTES).decode(errors="replace"):
            if (found := json_object(line)) is not None:
                return parse(found, Answer)
            chatter = (chatter + line)[-2000:]
        raise Failed(with_output(f"the demo {ending(process.wait())}", chatter + errors.text()))

    def stop(self) -> None:
        if self._server is None:
            return
        (process, _), self._server = self._server, None
        assert process.stdin is not None and process.stdout is not None
        # It ends by itself once its input does, which lets an attached profiler finish.
        with suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_GOODBYE_S)
        kill_tree(process)
        process.stdout.close()

    def __exit__(self, *exception: object) -> None:
        self.stop()
