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
from xbench.backends.plugin import BrokenPlugin
from xbench.backends.registry import backend_of, loaded, named_backends
from xbench.measure.devices.cpu import keeping_freed_memory
from xbench.measure.devices.pool import KIND_OF_VENDOR, DevicePool
from xbench.ops.registry import find_op
from xbench.runner.hunt.hunter import Hunter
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
        hunter = None if plan.hunt is None else Hunter(plan.hunt, plan.run, context, turns)
        # The hunter leaves out a case of its own choosing that does not fit.
        must_fit = plan.cases if plan.hunt is None or plan.hunt.own_shapes else []
        if must_fit:
            # A first, generous look, so that no build is waited for in vain.
            with suppress(Unavailable):
                roomiest = max(
                    (context.devices.of("cpu"), context.devices.chosen(*_EVERY_VENDOR)),
                    key=lambda device: device.free_bytes(),
                )
                check_fits(must_fit, roomiest, 1, plan.settings)
        players = _load(plan, context, turns, given or {})
        playing = [player.device for player in players if player.outcome is None]
        devices = Counter(device for device in playing if device is not None)
        for device, backends in devices.items() if must_fit else ():
            check_fits(must_fit, device, backends, plan.settings)
        for device in dict.fromkeys(p.device for p in players if p.device is not None):
            emit(Opened(id=device.id, device=device.record))
        left_out = {p.entry.label: p.outcome for p in players if p.outcome is not None}
        emit(Ready(entries=[player.entry for player in players], left_out=left_out))

        lost = plan.lost_in_first_case
        for case in plan.cases:
            own = [
                dataclasses.replace(p, outcome=lost.get(p.entry.label, p.outcome)) for p in players
            ]
            op = find_op(case.op)
            if hunter is None:
                emit(Finished(results=Trial(op, case, context, turns).run(plan.run, own)))
            else:
                emit(Finished(results=hunter.run(op, case, own)))
            lost = {}
            for device in devices:
                device.release()


def _load(plan: Plan, context: Context, turns: Turns, given: Mapping[str, Backend]) -> list[Player]:
    everything = [Entry(label=name, spec=name) for name in named_backends()] + plan.configured
    players = []
    for entry in plan.entries or everything:
        player, broken = Player(entry, outcome=plan.lost.get(entry.label)), False
        if player.outcome is None:
            with turns.of(player):
                try:
                    _open(player, given.get(entry.label), plan, context)
                except BrokenPlugin:
                    broken = True
                    raise
        absent = player.outcome is not None and player.outcome.status == "unavailable"
        if plan.entries or broken or not absent:
            players.append(player)
    return players


def _open(player: Player, given: Backend | None, plan: Plan, context: Context) -> None:
    try:
        backend = player.backend = given or loaded(backend_of(player.entry))
    except UsageError as error:
        raise Unavailable(str(error)) from None
    if not plan.cases:
        backend.require(context)
        return
    if not plan.entries and not _wanted(backend, plan):
        raise Unavailable("It runs other ops, or on another kind of device.")
    player.device = backend.device(context)
    player.device.record.software.update(backend.software(context))


def _wanted(backend: Backend, plan: Plan) -> bool:
    kinds, device = {KIND_OF_VENDOR.get(vendor) for vendor in backend.vendors}, plan.settings.device
    has_op = backend.ops is None or any(case.op in backend.ops for case in plan.cases)
    return has_op and (device is None or device.partition(":")[0] in kinds)


@contextmanager
def _threads(settings: Settings) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(settings.threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
