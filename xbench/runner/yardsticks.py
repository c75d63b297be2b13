"""The copy and the empty launch of each device, as takers in a case's rounds."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xbench.backends.context import Context
from xbench.backends.demo.session import optional_flags, take_samples
from xbench.backends.demo_backend import DemoBackend
from xbench.measure.ceiling import Ceiling
from xbench.measure.devices.base import DemoDevice, LiveDevice
from xbench.runner.rounds import Taker
from xbench.runner.turns import Player
from xbench.schema.user_code import describe


@dataclass
class Yardsticks:
    copy: Taker | None = None
    empty: Taker | None = None
    problems: list[str] = field(default_factory=list)

    def takers(self) -> list[Taker]:
        return [taker for taker in (self.copy, self.empty) if taker is not None]


def yardsticks_for(player: Player, moved_bytes: int, context: Context) -> Yardsticks:
    """For the player's device. Their failure costs a row only its share of the copy."""
    device, yardsticks = player.device, Yardsticks()
    assert device is not None
    # A taker that held `yardsticks` would make a cycle, and keep the copy's rotation alive.
    problems = yardsticks.problems

    def taker(sample: Callable[[], float]) -> Taker:
        def take() -> float | None:
            try:
                device.select()
                return sample()
            except Exception as error:
                problems.append(describe(error))
                return None

        return Taker(take, yardstick=True)

    try:
        if isinstance(device, DemoDevice):
            samplers = _of_demo(player, device, moved_bytes, context)
        else:
            device.select()
            ceiling = context.kept((Ceiling, device.id), lambda: Ceiling(device))
            copy = ceiling.copy(moved_bytes, context.settings.cache)
            samplers = [copy.sample, ceiling.empty.sample]
    except Exception as error:
        samplers = []
        problems.append(describe(error))
    if samplers:
        yardsticks.copy, yardsticks.empty = map(taker, samplers)
    return yardsticks


def _of_demo(
    player: Player, device: LiveDevice, moved_bytes: int, context: Context
) -> list[Callable[[], float]]:
    backend = player.backend
    if not isinstance(backend, DemoBackend):
        return []

    def sampler(op: str) -> Callable[[], float]:
        client = backend.client(context, f"{op} on {device.id}")
        flags = ["--op", op, "--bytes", str(moved_bytes)]
        flags += optional_flags(client, context, device.record.vendor, context.settings.seed)
        return lambda: take_samples(client, flags, 1).samples_us[0]

    taken = backend.client(context, player.entry.label).description.flags
    return [sampler("copy"), sampler("empty")] if {"--bytes", "--serve"} <= set(taken) else []
