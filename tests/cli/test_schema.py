import json

import jsonschema

from tests.support.report_commands import xbench
from tests.support.reports import varied
from xbench.report.formats import render


def test_the_schema_takes_a_report_and_refuses_an_invalid_one():
    schema = json.loads(xbench("schema", "--json").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    data = json.loads(render(varied(), "json"))
    validator.validate(data)
    data["results"][0]["status"] = "fine"
    assert not validator.is_valid(data)
    assert schema["$defs"]["Timing"]["properties"]["samples_us"]["description"]
