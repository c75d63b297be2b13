"""The `xbench` command. Each subcommand is a file with a `command`, loaded only when it is used."""

import importlib
from typing import Any

import click

from xbench.cli.standard_error import ignore_write_errors
from xbench.version import __version__

_COMMANDS = (
    "compare",
    "check",
    "capture",
    "backends",
    "suites",
    "build",
    "report",
    "diff",
    "schema",
)


class _BadUsage(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        ignore_write_errors()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
            return command
        if ctx.resilient_parsing:
            return None
        from xbench.errors import unknown

        raise unknown("command", cmd_name, _COMMANDS)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except ValueError as error:
            from xbench.errors import UsageError

            if isinstance(error, UsageError):
                raise _BadUsage(str(error)) from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="xbench")
def main() -> None:
    """Check and time kernels of any operation alike, on any vendor's chip."""
