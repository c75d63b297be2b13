"""Where the user asked for a Plan to run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xbench.runner.machines import hosts, ray_connection
from xbench.runner.machines.station import Share
from xbench.schema.errors import UsageError
from xbench.schema.host import Host
from xbench.schema.plan import Plan


@dataclass(frozen=True)
class Placement:
    """By default, one worker on this machine."""

    hosts: Mapping[str, Host] = field(default_factory=dict)
    ray: str | None = None

    @contextmanager
    def shares(self, plan: Plan) -> Iterator[list[Share]]:
        """None for the default."""
        if self.ray is None:
            yield hosts.shares_of(plan, self.hosts)
            return
        with ray_connection.connected(self.ray):
            from xbench.runner.machines import ray_shares

            yield ray_shares.shares_of(plan)


def place(names: Sequence[str], ray: str | None, tables: Mapping[str, Host]) -> Placement:
    if names and ray is not None:
        raise UsageError("--hosts and --ray both say where to run: use one.")
    return Placement(hosts.find_hosts(names, tables) if names else {}, ray)
