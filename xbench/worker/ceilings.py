"""The ceilings of each device, as samplers in a case's rounds."""

from collections import defaultdict
from collections.abc import Callable

from xbench.backends.base import Context
from xbench.backends.native.demo import DemoBackend
from xbench.backends.native.demo_session import optional_flags, take_samples
from xbench.measure.ceilings.copy import CopyCeiling, Ranking, Traffic
from xbench.measure.ceilings.product import peak_for
from xbench.measure.devices.base import DemoDevice, LiveDevice
from xbench.measure.timing.results import Ceilings
from xbench.measure.timing.rounds import Sampler
from xbench.ops.interface import OpCase
from xbench.user_code import describe
from xbench.worker.blame import BackendSlot

# An op that moves this share of its bytes in one direction can outrun a copy, which has both.
_ONE_WAY = 0.75
# They outlast a Plan, for a worker that runs many.
_rankings: defaultdict[tuple[str, int | None], Ranking] = defaultdict(dict)


def ceilings_for(slot: BackendSlot, op_case: OpCase, context: Context) -> Ceilings:
    """For the slot's device. If they fail, the row only lacks its `ceiling_share`."""
    device, ceilings = slot.device, Ceilings()
    assert device is not None
    moved_bytes, written = op_case.bytes_moved, op_case.signature.written_share
    ceilings.tflop_per_s = peak_for(op_case, device, context.settings.precision)
    # A sampler that held `ceilings` would make a cycle, and keep the copy's rotation alive.
    problems = ceilings.problems

    def sampler(sample: Callable[[], float]) -> Sampler:
        def take() -> float | None:
            try:
                device.select()
                return sample()
            except Exception as error:
                problems.append(describe(error))
                return None

        return Sampler(take, is_ceiling=True)

    try:
        if isinstance(device, DemoDevice):
            functions = _of_demo(slot, device, moved_bytes, context)
        else:
            device.select()
            ranking = _rankings[device.id, device.record.threads]
            ceiling = context.kept((CopyCeiling, device.id), lambda: CopyCeiling(device, ranking))
            copy = ceiling.copy(moved_bytes, context.settings.cache)
            functions = [copy.sample, ceiling.empty.sample]
        if functions:
            ceilings.copy, ceilings.empty = map(sampler, functions)
        if max(written, 1 - written) >= _ONE_WAY and not isinstance(device, DemoDevice):
            traffic: Traffic = "write" if written > 0.5 else "read"
            one_way = ceiling.copy(moved_bytes, context.settings.cache, traffic)
            ceilings.one_way = sampler(one_way.sample)
    except Exception as error:
        problems.append(describe(error))
    return ceilings


def _of_demo(
    slot: BackendSlot, device: LiveDevice, moved_bytes: int, context: Context
) -> list[Callable[[], float]]:
    backend = slot.backend
    if not isinstance(backend, DemoBackend):
        return []

    def sampler(op: str) -> Callable[[], float]:
        client = backend.client(context, f"{op} on {device.id}")
        flags = ["--op", op, "--bytes", str(moved_bytes)]
        flags += optional_flags(client, context, device.record.vendor, context.settings.seed)
        return lambda: take_samples(client, flags, 1).samples_us[0]

    taken = backend.client(context, slot.entry.label).description.flags
    return [sampler("copy"), sampler("empty")] if {"--bytes", "--serve"} <= set(taken) else []
