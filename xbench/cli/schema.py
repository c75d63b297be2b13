import click

from xbench.cli.formats import format_options, show_json


@click.command("schema")
@format_options(["json"])
def command(format_name: str) -> None:
    """Print the JSON Schema of a report."""
    from xbench.schema.report import Report

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    show_json(schema | Report.model_json_schema())
