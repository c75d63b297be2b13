"""Where the user asked for a Plan to run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xbench.errors import UsageError
from xbench.protocol.plan import Plan
from xbench.runner.remote import hosts, ray_connection
from xbench.runner.remote.assignments import Assignment
from xbench.schema.config import HostConfig


@dataclass(frozen=True)
class Placement:
    """By default, one worker on this machine."""

    hosts: Mapping[str, HostConfig] = field(default_factory=dict)
    ray: str | None = None

    @contextmanager
    def assignments(self, plan: Plan) -> Iterator[list[Assignment]]:
        """An empty list for the default placement."""
        if self.ray is None:
            yield hosts.assignments_of(plan, self.hosts)
            return
        with ray_connection.connected(self.ray):
            from xbench.runner.remote import ray_slots

            yield ray_slots.assignments_of(plan)


def place(names: Sequence[str], ray: str | None, tables: Mapping[str, HostConfig]) -> Placement:
    if names and ray is not None:
        raise UsageError("--hosts and --ray both say where to run: use one.")
    return Placement(hosts.find_hosts(names, tables) if names else {}, ray)
