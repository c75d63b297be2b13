"""What a worker does with a Plan, in its own process or in the caller's."""

import dataclasses
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import torch

from xbench.backends.base import Backend
from xbench.backends.context import Context
from xbench.backends.registry import find_backend, named_backends
from xbench.measure.devices.cpu import keeping_freed_memory
from xbench.measure.devices.pool import KIND_OF_VENDOR, DevicePool
from xbench.ops.registry import find_op
from xbench.runner.memory import check_fits
from xbench.runner.trial import Trial
from xbench.runner.turns import Emit, Player, Turns
from xbench.schema.errors import Unavailable, UsageError
from xbench.schema.events import Finished, Opened, Ready
from xbench.schema.plan import Entry, Plan, Settings

_EVERY_VENDOR = ("nvidia", "amd", "ascend", "cpu")


def new_context(settings: Settings, scratch: list[Path], host: str | None = None) -> Context:
    threads = settings.threads or torch.get_num_threads()
    devices = DevicePool(host or socket.gethostname(), settings.device, threads)
    return Context(settings.model_copy(update={"threads": threads}), devices, scratch)


def work(
    plan: Plan, emit: Emit, scratch: list[Path], given: Mapping[str, Backend] | None = None
) -> None:
    """`given` has, by label, backends that no text can name. Raises UsageError or DeviceLost."""
    for file in plan.op_files:
        find_op(file)
    context, turns = new_context(plan.settings, scratch, plan.host), Turns(emit)
    context.announce_build = turns.announce_build
    with closing(context), _threads(context.settings), keeping_freed_memory(), torch.no_grad():
        if plan.cases:
            # A first, generous look, so that no build is waited for in vain.
            with suppress(Unavailable):
                roomiest = max(
                    (context.devices.of("cpu"), context.devices.chosen(*_EVERY_VENDOR)),
                    key=lambda device: device.free_bytes(),
                )
                check_fits(plan.cases, roomiest, 1, plan.settings)
        players = _load(plan, context, turns, given or {})
        playing = [player.device for player in players if player.outcome is None]
        devices = Counter(device for device in playing if device is not None)
        for device, backends in devices.items():
            check_fits(plan.cases, device, backends, plan.settings)
        for device in dict.fromkeys(p.device for p in players if p.device is not None):
            emit(Opened(id=device.id, device=device.record))
        left_out = {p.entry.label: p.outcome for p in players if p.outcome is not None}
        emit(Ready(entries=[player.entry for player in players], left_out=left_out))

        lost = plan.lost_in_first_case
        for case in plan.cases:
            own = [
                dataclasses.replace(p, outcome=lost.get(p.entry.label, p.outcome)) for p in players
            ]
            emit(Finished(results=Trial(find_op(case.op), case, context, turns).run(plan.run, own)))
            lost = {}
            for device in devices:
                device.release()


def _load(plan: Plan, context: Context, turns: Turns, given: Mapping[str, Backend]) -> list[Player]:
    ops = {case.op for case in plan.cases}
    entries = plan.entries or [
        Entry(label=name, spec=name)
        for name, backend in named_backends().items()
        if backend.ops is None or ops & set(backend.ops)
    ]
    players = [Player(entry, outcome=plan.lost.get(entry.label)) for entry in entries]
    for player in players:
        if player.outcome is not None:
            continue
        with turns.of(player):
            try:
                backend = given.get(player.entry.label) or find_backend(player.entry.spec)
            except UsageError as error:
                raise Unavailable(str(error)) from None
            player.backend = backend
            if not plan.cases:
                backend.require(context)
                continue
            if not plan.entries and not _on_wanted_device(backend, plan.settings):
                raise Unavailable("It runs on another kind of device.")
            player.device = backend.device(context)
            player.device.record.software.update(backend.software(context))
    if plan.entries:
        return players
    return [p for p in players if p.outcome is None or p.outcome.status != "unavailable"]


def _on_wanted_device(backend: Backend, settings: Settings) -> bool:
    kinds = {KIND_OF_VENDOR.get(vendor) for vendor in backend.vendors}
    return settings.device is None or settings.device.partition(":")[0] in kinds


@contextmanager
def _threads(settings: Settings) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(settings.threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
