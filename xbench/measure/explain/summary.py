"""One sentence on why a row takes its time, where the facts allow one."""

from xbench.schema.result import ABOVE_ROOFLINE, CEILING_MARGIN, Explanation, Result

_NEAR_LIMIT = 0.85
_SEVERAL_PASSES = 1.8
# Fusing gains little where one step has more of the time than this.
_ONE_STEP = 0.75
# A smaller call's time is the cost of launching, whatever it does.
_EMPTY_LAUNCHES, _OPERATOR_US = 2.0, 3.0


def summary(row: Result, found: Explanation) -> str | None:
    if (timing := row.timing) is None:
        return None
    work = [step for step in found.steps if step.kind in ("kernel", "operator")]
    count, on_cpu = sum(step.count for step in work), timing.method == "clock"
    steps = f"{count} {'operator' if on_cpu else 'kernel'}{'s' * (count != 1)}"
    share = _share(row)
    if found.host_waits:
        return "It waits for the device inside the call, so the host's time counts too."
    if share >= _NEAR_LIMIT:
        limit = row.roofline_limit or "memory"
        return f"It is at {share:.0%} of what {limit} allows, so little is left to gain."
    if spilling := next((step for step in work if step.local_bytes), None):
        return f"It spills: {spilling.name} has {spilling.local_bytes} local bytes a thread."
    launch_us = _OPERATOR_US if on_cpu else _EMPTY_LAUNCHES * (timing.empty_us or 0)
    work_us = sum(step.time_us for step in work)
    if count and timing.median_us <= count * launch_us:
        # The profiler lengthens operators, so on a CPU a shortfall is work that it does not see.
        text = f"It is launch-bound: most of its time is the cost of starting {steps}."
        return None if on_cpu and work_us < timing.median_us else text
    if work_us < timing.median_us / 2:
        # Other work slows the rounds, and may have ended before the profiler began.
        is_known = count and not row.saw_other_work
        return f"Most of its time is spent outside its {steps}." if is_known else None
    several = max(step.time_us / step.count for step in work) <= _ONE_STEP * work_us
    if several and row.roofline_limit != "compute" and 0 < share <= 1 / _SEVERAL_PASSES:
        passes = round(min(work_us / timing.median_us, 1) / share)
        text = f"Its {steps} take as long as {passes} passes over the data. Fuse them."
        return text if passes > 1 else None
    return None


def _share(row: Result) -> float:
    """Zero where the ceiling is no limit: the row beats it, or other work disturbed it."""
    share = row.roofline_share or row.ceiling_share or 0.0
    above = share > CEILING_MARGIN or any(text.startswith(ABOVE_ROOFLINE) for text in row.warnings)
    return 0.0 if above or row.saw_other_work else share
