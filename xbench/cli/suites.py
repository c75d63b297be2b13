import click

from xbench.cli.formats import format_options, show_json, show_table
from xbench.cli.options import Command


@click.command("suites", cls=Command)
@format_options(["table", "json"])
def command(format_name: str) -> None:
    """List the named sweeps."""
    from xbench.cases.suite import standard_suites

    suites = standard_suites()
    if format_name == "json":
        listed = []
        for suite in suites:
            cases = [case.model_dump(mode="json") for case in suite.cases]
            listed.append({"name": suite.name, "description": suite.description, "cases": cases})
        show_json(listed)
    else:
        rows = [(suite.name, len(suite.cases), suite.description) for suite in suites]
        show_table(rows, ["suite", "cases", "description"])
