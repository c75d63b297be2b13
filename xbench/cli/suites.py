"""`xbench suites`."""

import click

from xbench.cli.formats import format_options


@click.command("suites")
@format_options(["table", "json"])
def command(format_name: str) -> None:
    """List the named sweeps."""
    from xbench.cases.suite import find_suites
    from xbench.cli.formats import show_json, show_table

    suites = find_suites("all")
    if format_name == "json":
        show_json(
            [
                {
                    "name": suite.name,
                    "description": suite.description,
                    "cases": [case.model_dump(mode="json") for case in suite.cases],
                }
                for suite in suites
            ]
        )
    else:
        rows = [(suite.name, len(suite.cases), suite.description) for suite in suites]
        show_table(rows, ["suite", "cases", "description"])
