from pathlib import Path

import click

from xbench.cli.formats import format_options, show_json, show_table, wrapped
from xbench.cli.options import Command, config_option

_VERIFIED = (
    "verified: hardware = ran on its device, though not every part has: the README lists those "
    "that have not. The rest have never run on theirs: emulated = ran on a stand-in, compiled = "
    "the vendor's compiler took it, api = its calls match the real package."
)


@click.command("backends", cls=Command)
@config_option
@format_options(["table", "json"])
def command(config: tuple[Path, ...], format_name: str) -> None:
    """List the backends, which can run here, and why not."""
    from xbench.protocol.plan import Settings
    from xbench.runner.availability import availability
    from xbench.runner.config import load_config

    found = availability(Settings(), load_config(config).backends)
    if format_name == "json":
        show_json(found)
        return
    rows = []
    for each in found:
        runs_here = "yes" if each["available"] else "no"
        rows.append((each["name"], runs_here, each["verified"] or "–", ", ".join(each["ops"])))
    notes = [f"{each['name']}: {each['reason']}" for each in found if each["reason"]]
    after = map(wrapped, [*notes, "", _VERIFIED])
    show_table(rows, ["backend", "runs here", "verified", "ops"], *after)
