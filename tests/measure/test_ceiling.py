import weakref

import pytest
import torch

import xbench
from xbench.measure.ceilings.copy import CopyCeiling, native_copies
from xbench.measure.devices.cpu import Cpu
from xbench.worker.case_run import CaseRun

# The elementwise kernel negates what it moves.
SIGNS = {"torch": 1, "elementwise": -1, "ordinary stores": 1, "streaming stores": 1}


@pytest.mark.parametrize("words", [16, 16 * 1001, 16 * 50_001])
def test_a_native_batch_copies_its_turn_of_the_rotation_and_no_more(words):
    xs = torch.arange(3.0 * words).view(3, words)
    for copy in native_copies(threads=3):
        ys = torch.zeros_like(xs)
        copy.batch(list(xs), list(ys))(2, 2)
        assert torch.equal(ys[[2, 0]], xs[[2, 0]])
        assert not ys[1].any()


@pytest.mark.parametrize(("fastest", "sign"), list(enumerate(SIGNS.values())), ids=SIGNS)
def test_the_fastest_copy_is_timed_and_moves_as_many_bytes(monkeypatch, fastest, sign):
    ceiling = CopyCeiling(Cpu("host", threads=2))
    assert len(ceiling._candidates) == len(SIGNS)
    # Any of them can win a real race, so each is made to.
    winner = ceiling._candidates[fastest]
    monkeypatch.setattr(ceiling, "_time_us", lambda copy, *_: 1 if copy is winner else 2)
    timer = ceiling.copy(1 << 20, "hot")
    (x,), (y,) = (timer.rotation.copies_of(name) for name in "xy")
    y.zero_()
    assert timer.sample() > 0
    assert x.nbytes + y.nbytes == 1 << 20
    assert torch.equal(y, sign * x)


def test_the_ceilings_tensors_are_freed_before_the_second_check(monkeypatch):
    made, alive = weakref.WeakSet(), []
    timer, check = CopyCeiling._timer, CaseRun._check_second

    def recording(*arguments):
        made.add(found := timer(*arguments))
        alive.append(len(made))
        return found

    def counting(run):
        alive.append(len(made))
        check(run)

    monkeypatch.setattr(CopyCeiling, "_timer", recording)
    monkeypatch.setattr(CaseRun, "_check_second", counting)
    options = {"iters": 1, "cache": "hot", "device": "cpu"}
    assert xbench.compare("softmax", [lambda x: x.softmax(-1)], "8x64", **options).ok
    assert alive[-2] > 0 == alive[-1]
