"""Refusing a case that cannot fit, before any is run."""

from collections.abc import Sequence

from xbench.measure.devices.base import LiveDevice
from xbench.ops.registry import find_op
from xbench.schema.case import Case
from xbench.schema.errors import TooLarge
from xbench.schema.plan import Settings


def needed_bytes(case: Case, backends: int, timed: bool) -> int:
    """The least that a case holds at once, leaving out what is small beside a large one."""
    op = find_op(case.op)
    inputs = sum(operand.bytes for operand in op.inputs(case).values())
    outputs = sum(operand.bytes for operand in op.outputs(case).values())
    # Two sets of inputs; for each backend its operands, and its accepted outputs for each set.
    return 2 * inputs + backends * (inputs + 3 * outputs) + (inputs + outputs if timed else 0)


def check_fits(
    cases: Sequence[Case], device: LiveDevice, backends: int, settings: Settings
) -> None:
    needs = {case: needed_bytes(case, backends, settings.timed) for case in cases}
    case = max(needs, key=needs.__getitem__)
    if needs[case] > (free := device.free_bytes()):
        fewer = ", or fewer backends" if backends > 1 else ""
        raise TooLarge(
            case,
            f"{case} is too large for memory: it needs about {needs[case] / 1e9:,.1f} GB, and "
            f"{device.record.name} has {free / 1e9:,.1f} GB free. Use a smaller shape{fewer}.",
        )
