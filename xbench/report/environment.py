"""Where and how a report was measured, as named facts in plain text."""

from collections import defaultdict

from xbench.report import figures
from xbench.report.grid import Grid
from xbench.schema.report import Device, Run

Card = tuple[str, dict[str, str]]
"""A heading, and its facts."""

_FOR_XBENCH = ("fingerprint", "named", "problem_set", "timed")
_OF_TIMING = ("baseline", "cache", "iters", "max_time", "warmup")
_WHEN_CHANGED = {"tolerance": 1, "precision": "float32", "run_mode": "npu"}
_IN_SECONDS = ("max_time", "timeout")


def cards(grid: Grid) -> list[Card]:
    sensors: dict[str | None, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in grid.report.results:
        for name, value in result.sensors.items():
            sensors[result.device][name].append(value)
    devices = [_device(device, sensors[key]) for key, device in grid.report.devices.items()]
    return devices + [_run(grid.runs[key], key, run) for key, run in grid.report.runs.items()]


def _device(device: Device, sensors: dict[str, list[float]]) -> Card:
    facts = {
        "vendor": device.vendor,
        "host": device.host,
        "threads": device.threads,
        "cache": device.cache_bytes and f"{device.cache_bytes / 2**20:.3g} MiB",
        **device.software,
        **{
            f"best {precision} product": f"{figures.number(peak)} TFLOP/s"
            for precision, peak in device.peak_tflop_per_s.items()
        },
        **{name.replace("_", " "): figures.span(values) for name, values in sensors.items()},
    }
    return device.name, {name: text for name, value in facts.items() if (text := _text(value))}


def _run(label: str, key: str, run: Run) -> Card:
    facts = {"ID": key, "created": run.created, "xbench": run.xbench_version}
    facts["git commit"] = run.git_commit or ""
    hidden = _FOR_XBENCH + _OF_TIMING * (run.settings.get("timed") is False)
    for name, value in run.settings.items():
        if name not in hidden and value != _WHEN_CHANGED.get(name):
            facts[name.replace("_", " ")] = _text(value) + " s" * (name in _IN_SECONDS)
    return label + " (incomplete)" * (not run.complete), {k: v for k, v in facts.items() if v}


def _text(value: object) -> str:
    """Empty for what is off or not set."""
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_text(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
