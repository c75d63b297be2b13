import pytest
import torch

from xbench.measure.ceiling import Ceiling
from xbench.measure.devices.cpu import Cpu
from xbench.measure.native_copy import native_copies


@pytest.mark.parametrize("words", [16, 16 * 1001, 16 * 50_001])
def test_a_native_batch_copies_its_turn_of_the_rotation_and_no_more(words):
    xs = torch.arange(3.0 * words).view(3, words)
    for copy in native_copies(threads=3):
        ys = torch.zeros_like(xs)
        copy.batch(list(xs), list(ys))(2, 2)
        assert torch.equal(ys[[2, 0]], xs[[2, 0]])
        assert not ys[1].any()


def test_the_copy_that_is_timed_moves_as_many_bytes():
    timer = Ceiling(Cpu("host", threads=2)).copy(1 << 20, "hot")
    (x,), (y,) = (timer.rotation.copies_of(name) for name in "xy")
    y.zero_()
    assert timer.sample() > 0
    assert (x.nbytes + y.nbytes, torch.equal(x, y)) == (1 << 20, True)
