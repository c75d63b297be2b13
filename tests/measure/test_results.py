import pytest

from xbench.measure import advice
from xbench.measure.devices.base import Conditions
from xbench.measure.session import Method
from xbench.measure.timing.results import Ceilings, Measured, add_timing
from xbench.measure.timing.rounds import Sampler
from xbench.protocol.plan import Settings
from xbench.schema.case import Case
from xbench.schema.result import Result


def row(samples_us, copy_us=8.0, **options):
    case = Case(op="rmsnorm", shape=(1, 1), dtype="float32")
    result = Result(run="r", case=case, backend="b", status="ok", bytes=20_000)
    ceilings = Ceilings(copy=Sampler(lambda: None, samples_us=[copy_us] * len(samples_us)))
    measured = Measured(samples_us, Method("graph", "cold"), ceilings=ceilings, **options)
    add_timing(result, measured, Settings())
    return result


def test_the_figures_of_a_row():
    result = row([10.0] * 10)
    assert (result.gb_per_s, result.ceiling_share, result.warnings) == (2.0, 0.8, [])


@pytest.mark.parametrize(
    ("result", "warning"),
    [
        (row([10.0] * 10, copy_us=12), advice.above_ceiling("cold")),
        (row([8.0, 9, 10, 11, 12, 13]), advice.noisy(False)),
        (row([10.0] * 3), advice.few_rounds(3, 0.75)),
        (row([10.0] * 10, interleaved=False), advice.NOT_INTERLEAVED),
        (row([10.0] * 10, conditions=Conditions(warnings=["throttled"])), "throttled"),
    ],
)
def test_a_doubtful_time_is_kept_with_a_warning(result, warning):
    assert result.timing.median_us > 0
    assert result.warnings == [warning]
