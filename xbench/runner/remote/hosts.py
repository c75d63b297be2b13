"""`--hosts`: every case on every host, each reached by a command."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from xbench.errors import UsageError
from xbench.protocol.plan import Plan
from xbench.runner.connection import local_command, reaper_command
from xbench.runner.remote.assignments import Assignment, CommandSlot
from xbench.runner.user_files import bundle_of, with_absolute_paths
from xbench.schema.config import LOCAL, HostConfig, check_destination

MAX_HOSTS = 128
# ssh uses the first value of an option, so a table's own options override these.
_SSH_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=10", "ServerAliveCountMax=4"),
    # Settings for interactive logins in the user's ssh config would break the protocol.
    *("RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes"),
)


def find_hosts(texts: Sequence[str], tables: Mapping[str, HostConfig]) -> dict[str, HostConfig]:
    """By name, each with its destination filled in."""
    names = [name for text in texts for item in text.split(",") if (name := item.strip())]
    if not names:
        raise UsageError("--hosts is empty: name some, as in --hosts local,gpu1.")
    if len(names) > MAX_HOSTS:
        raise UsageError(f"{len(names)} hosts are too many: the limit is {MAX_HOSTS}.")
    hosts = {}
    for name in names:
        if name in hosts:
            raise UsageError(f"--hosts names {name!r} twice: give each once.")
        host = tables.get(name, HostConfig())
        try:
            destination = host.destination or (LOCAL if host.launcher else check_destination(name))
        except ValueError as error:
            raise UsageError(
                f"--hosts: {error}, or give it a table with a destination in xbench.toml."
            ) from None
        if host.ssh_options and destination == LOCAL:
            raise UsageError(f"hosts.{name} has ssh_options but no ssh: give it a destination.")
        hosts[name] = host.model_copy(update={"destination": destination})
    return hosts


def assignments_of(plan: Plan, hosts: Mapping[str, HostConfig]) -> list[Assignment]:
    here = HostConfig(destination=LOCAL)
    bundles = {remote: bundle_of(plan, remote) for remote in {h != here for h in hosts.values()}}

    def assignment(name: str, host: HostConfig) -> Assignment:
        if host == here:
            own, slot = plan, CommandSlot(name, local_command(), bundles[False])
        else:
            own, slot = (
                with_absolute_paths(plan),
                CommandSlot(name, command_of(host), bundles[True]),
            )
        return Assignment(name, own, [slot], lambda device: device.host == name)

    return [assignment(name, host) for name, host in hosts.items()]


def command_of(host: HostConfig) -> list[str]:
    ours = host.destination == LOCAL and not (host.python or host.launcher or host.setup)
    python, *arguments = local_command() if ours else reaper_command(host.python or "python3")
    steps = [f"cd {_path(host.folder)}" if host.folder else enter_our_folder()]
    if host.setup is not None:
        # Standard input and output belong to the protocol.
        steps.append(f". {_path(host.setup)} </dev/null >&2")
    steps.append(f"exec {_path(python, searched=True)} {shlex.join(arguments)}")
    # Vendors write their set-up scripts for bash. A container may have only sh.
    command = [*host.launcher, "bash" if host.setup else "sh", "-c", " && ".join(steps)]
    if host.destination == LOCAL:
        return command
    assert host.destination is not None
    options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    return ["ssh", *host.ssh_options, *options, "--", host.destination, shlex.join(command)]


def enter_our_folder() -> str:
    """Shell text. A machine that does not share our files stays in the folder that it starts in."""
    return f"{{ cd {shlex.quote(str(Path.cwd()))} 2>/dev/null || true; }}"


def _path(text: str, searched: bool = False) -> str:
    """Shell text in which only a leading `~/` means anything."""
    if text == "~" or text.startswith("~/"):
        return '"$HOME"' + shlex.quote(text[1:])
    return shlex.quote(text if searched or text.startswith("/") else f"./{text}")
