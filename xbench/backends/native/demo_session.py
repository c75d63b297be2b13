"""The session of a program that follows the demo contract."""

import statistics
from collections.abc import Sequence

from xbench.backends.base import Context, Job
from xbench.backends.native import features
from xbench.backends.native.client import Client
from xbench.backends.native.contract import Answer, case_flags
from xbench.backends.native.tensor_files import TensorFiles
from xbench.errors import Failed, Unsupported
from xbench.measure.check.checker import Checker
from xbench.measure.session import Method, Session
from xbench.measure.timing.quiet import wait_until_quiet
from xbench.ops.interface import Tensors

# A new process starts with cold code and clocks, while a server has run the pilot rounds.
_WARMUP_WITHOUT_SERVER = 5


def tensor_files(context: Context) -> TensorFiles:
    return context.kept(TensorFiles, lambda: TensorFiles(context.scratch))


def optional_flags(client: Client, context: Context, vendor: str, seed: int) -> list[str]:
    settings = context.settings
    values = {
        "--device": context.devices.index(vendor),
        "--threads": settings.threads if vendor == "cpu" else None,
        "--seed": seed,
    }
    taken = {k: v for k, v in values.items() if k in client.description.flags and v is not None}
    return ["--cache", settings.cache, *(str(word) for pair in taken.items() for word in pair)]


def take_samples(client: Client, flags: Sequence[str], count: int) -> Answer:
    warmup = 0 if client.serves else _WARMUP_WITHOUT_SERVER
    answer = client.ask([*flags, "--warmup", str(warmup), "--iters", str(count)])
    if len(answer.samples_us) != count and not client.description.emulated:
        raise Failed(
            f"it violates the demo contract: samples_us has {len(answer.samples_us)} "
            f"figures for --iters {count}"
        )
    return answer


class DemoSession(Session):
    own_poison = True

    def __init__(self, client: Client, job: Job) -> None:
        op, case, description = job.op, job.case, client.description
        ops, dtypes = description.ops, description.dtypes
        if op.name not in ops:
            raise Unsupported(f"It has no op {op.name}, only {', '.join(ops)}.")
        if case.dtype not in dtypes:
            raise Unsupported(f"It has no dtype {case.dtype}, only {', '.join(dtypes)}.")
        features.require_of_demo(job, description.features)
        self.timed, self.interleaved = not description.emulated, client.serves
        self._client, self._job = client, job
        client.begin_case()
        vendor = job.device.record.vendor
        self._flags = [*case_flags(job), *optional_flags(client, job.context, vendor, job.seed)]
        self._files = tensor_files(job.context)
        self._inputs: Tensors = {}
        self._earlier_random: list[Tensors] = []
        self._answer: Answer | None = None
        self._overlapped_us: list[float] = []
        self._warnings: dict[str, None] = {}

    def run(self, inputs: Tensors) -> Tensors:
        job, files = self._job, self._files
        outputs = job.op_case.outputs
        self._inputs = inputs
        files.write(inputs, outputs)
        folders = ["--inputs", str(files.inputs), "--outputs", str(files.outputs)]
        self._client.ask([*self._flags, *folders, "--warmup", "0", "--iters", "1"])
        return files.read(outputs, job.device.torch_device)

    def check(self, checker: Checker) -> None:
        operands = self._job.op_case.outputs
        outputs = self.run(checker.reference.inputs)
        checker.accept(outputs)
        # The two checks are replays of one batch, unless each had a process of its own.
        random = {name: outputs[name] for name, out in operands.items() if out.random}
        if random and self._client.serves:
            if self._earlier_random:
                checker.reference.check_random(outputs, self._earlier_random)
            self._earlier_random = [random]

    def samples(self, count: int) -> list[float]:
        flags, on_cpu = self._flags, self._job.device.record.vendor == "cpu"
        if not self._client.serves:
            self._files.write(self._inputs, {})
            flags = [*flags, "--inputs", str(self._files.inputs)]
        if on_cpu:
            wait_until_quiet()
        self._answer = take_samples(self._client, flags, count)
        if on_cpu and self._client.pid is not None:
            wait_until_quiet(self._client.pid)
        self._warnings.update(dict.fromkeys(self._answer.warnings))
        if self._answer.overlapped_us is not None:
            self._overlapped_us.append(self._answer.overlapped_us)
        return self._answer.samples_us

    def method(self) -> Method:
        answer, cache = self._answer, self._job.context.settings.cache
        assert answer is not None
        method = Method(answer.method, cache, answer.launches, answer.wall_us, list(self._warnings))
        if self._overlapped_us:
            method.overlapped_us = statistics.median(self._overlapped_us)
        return method

    def profile(self, name: str) -> None:
        if "--profile" in self._client.description.flags:
            take_samples(self._client, [*self._flags, "--profile"], 1)
