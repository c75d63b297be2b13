"""One sentence on why a row takes its time, where the facts allow one."""

from xbench.schema.result import Explanation, Result

_NEAR_LIMIT = 0.85
_SEVERAL_PASSES = 1.8
# A smaller call's time is the cost of launching, whatever it does.
_EMPTY_LAUNCHES, _OPERATOR_US = 2.0, 3.0


def summary(row: Result, found: Explanation) -> str | None:
    if (timing := row.timing) is None:
        return None
    work = [step for step in found.steps if step.kind in ("kernel", "operator")]
    count, on_cpu = sum(step.count for step in work), timing.method == "clock"
    steps = f"{count} {'operator' if on_cpu else 'kernel'}{'s' * (count != 1)}"
    share = row.roofline_share or row.ceiling_share or 0.0
    if found.host_waits:
        return "It waits for the device inside the call, so the host's time counts too."
    if share >= _NEAR_LIMIT:
        limit = row.roofline_limit or "memory"
        return f"It is at {share:.0%} of what {limit} allows, so little is left to gain."
    if spilling := next((step for step in work if step.local_bytes), None):
        return f"It spills: {spilling.name} has {spilling.local_bytes} local bytes a thread."
    launch_us = _OPERATOR_US if on_cpu else _EMPTY_LAUNCHES * (timing.empty_us or 0)
    if count and timing.median_us <= count * launch_us:
        return f"It is launch-bound: most of its time is the cost of starting {steps}."
    if count > 1 and row.roofline_limit != "compute" and 0 < share <= 1 / _SEVERAL_PASSES:
        return f"Its {steps} take as long as {round(1 / share)} passes over the data. Fuse them."
    return None
