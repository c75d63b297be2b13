"""`xbench schema`."""

import json

import click

from xbench.cli.formats import format_options, show_text


@click.command("schema")
@format_options(["json"])
def command(format_name: str) -> None:
    """Print the JSON Schema of a report."""
    from xbench.schema.report import Report

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    show_text(json.dumps(schema | Report.model_json_schema(), indent=1) + "\n", format_name)
