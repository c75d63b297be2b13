"""Writing an xbench.toml, and programs for it to run."""

import json


def write_config(folder, tables, **common):
    def typed(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{k} = {typed(v)}" for k, v in value.items()) + " }"
        return json.dumps(value)

    lines = []
    for name, table in tables.items():
        keys = {k: v for k, v in {**common, **table}.items() if v is not None}
        lines += [f"[backends.{name}]", *(f"{k} = {typed(v)}" for k, v in keys.items())]
    path = folder / "xbench.toml"
    path.write_text("\n".join(lines) + "\n")
    return path


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
