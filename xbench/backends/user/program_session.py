"""The session of a program that is run from a template. Each of its runs is one sample."""

import re
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from xbench.backends.base import Job
from xbench.backends.native.contract import Answer, last_object, read_line
from xbench.backends.native.demo_session import tensor_files
from xbench.backends.user import command, readers
from xbench.backends.user.readers import Reading, Slope, Unreadable
from xbench.errors import Failed, Unsupported
from xbench.measure.check.checker import Checker
from xbench.measure.session import Method, Session
from xbench.measure.timing.quiet import wait_until_quiet
from xbench.ops.interface import Tensors
from xbench.processes import MOST_OUTPUT_BYTES, ProgramRun, TimeBudget, describe_exit
from xbench.schema.config import ProgramConfig


class ProgramSession(Session):
    own_poison = True

    def __init__(self, table: ProgramConfig, job: Job, warnings: list[str]) -> None:
        command.refuse_undeclared(table, job)
        command.refuse_unpassed(table, job)
        self._table, self._job, self._passed = table, job, table.placeholders
        self.checked = "outputs" in self._passed
        self._values = command.case_values(table, job)
        self._files = tensor_files(job.context)
        self._json = job.context.scratch[-1] / "program.json"
        timeout_s = job.context.settings.timeout
        self._budget = TimeBudget(timeout_s)
        self._slope = Slope(lambda iters: self._run(iters).elapsed_s, timeout_s, table.iters)
        self._warnings = dict.fromkeys([*warnings, *command.unpassed_warnings(table, job.op)])
        self._inputs: Tensors = {}
        self._reading: Reading | None = None

    def run(self, inputs: Tensors) -> Tensors:
        if not self.checked:
            raise Unsupported("It gives no outputs: add {inputs} and {outputs} to its command.")
        self._inputs = inputs
        self._run_once()
        return self._outputs()

    def check(self, checker: Checker) -> None:
        self._inputs = checker.reference.inputs
        if self.checked:
            checker.accept(self.run(self._inputs))
        elif not (self._job.context.settings.timed and self._job.case.elements):
            # No sample will be taken, so run it once to see that it works.
            self._run_once()

    def start_timing(self, checker: Checker) -> None:
        if self._table.reads == "wall":
            with _unreadable_as_failed(None):
                self._slope.calibrate()

    def samples(self, count: int) -> list[float]:
        return [self._sample() for _ in range(count)]

    def check_sample(self, checker: Checker) -> None:
        if self.checked:
            checker.accept_quickly(self._outputs())

    def method(self) -> Method:
        assert self._reading is not None
        cache = self._job.context.settings.cache if "cache" in self._passed else None
        cache = self._reading.cache or self._table.cache or cache
        return Method(self._reading.method, cache, warnings=list(self._warnings))

    def _run_once(self) -> None:
        run = self._run(1 if self._table.reads == "wall" else None)
        # A program may print an error and exit 0. Report that error, not its unwritten outputs.
        if self._table.reads != "wall" and self._job.case.elements:
            self._read(run)

    def _sample(self) -> float:
        if self._table.reads == "wall":
            with _unreadable_as_failed(None):
                reading = self._slope.sample()
        else:
            reading = self._read(self._run(None))
        self._reading, device = reading, self._job.device.record
        self._warnings.update(dict.fromkeys(reading.warnings))
        if reading.device is not None and reading.device != device.name:
            self._warnings[f"It says that it ran on {reading.device}, not {device.name}."] = None
        return reading.time_us

    def _run(self, iters: int | None) -> ProgramRun:
        job, files = self._job, self._files
        if "inputs" in self._passed:
            # Other backends share these files.
            files.write(self._inputs, job.op_case.outputs if self.checked else {})
        self._json.unlink(missing_ok=True)
        values = {"inputs": files.inputs, "outputs": files.outputs, "json": self._json}
        counts = {} if iters is None else {"iters": iters}
        program = command.program_of(self._table, {**self._values, **values, **counts})
        wait_until_quiet()
        run = program.run([], self._budget)
        # A demo's JSON line gives the reason for its failure, so `_read` reports that.
        if run.status != 0 and self._table.reads != "xbench":
            raise run.failure(f"it {describe_exit(run.status)}")
        return run

    def _outputs(self) -> Tensors:
        return self._files.read(self._job.op_case.outputs, self._job.device.torch_device)

    def _read(self, run: ProgramRun) -> Reading:
        table, values = self._table, self._values
        if table.reads == "xbench":
            if run.status == 0 and last_object(run.output) is None:
                raise run.failure(
                    "it printed no JSON line of the demo contract: say where its time is with "
                    '`reads`, as "regex", "gbench", "nvbench" or "wall"'
                )
            answer = read_line(run, Answer)
            if not answer.samples_us:
                raise run.failure("it violates the demo contract: samples_us is empty")
            time_us = statistics.median(answer.samples_us)
            return Reading(time_us, answer.method, warnings=answer.warnings)
        with _unreadable_as_failed(run):
            streams = [self._file()] if "json" in self._passed else [run.output, run.errors]
            wanted = table.benchmark and command.fill(table.benchmark, values, re.escape)
            if table.reads == "gbench":
                return readers.read_gbench(streams[0], wanted)
            if table.reads == "nvbench":
                cache, device = self._job.context.settings.cache, int(str(values["device"]))
                return readers.read_nvbench(streams[0], wanted, cache, device)
            iters = int(str(values["iters"]))
            return readers.read_pattern(streams, str(table.pattern), table.unit, iters)

    def _file(self) -> str:
        if not self._json.is_file():
            raise Unreadable("it did not write the file that {json} names")
        if self._json.stat().st_size > MOST_OUTPUT_BYTES:
            raise Unreadable(f"its {{json}} is over {MOST_OUTPUT_BYTES >> 20} MiB: run one case")
        return self._json.read_text("utf-8", errors="replace")


@contextmanager
def _unreadable_as_failed(run: ProgramRun | None) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise (run.failure if run else Failed)(str(error)) from None
