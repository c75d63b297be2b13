"""A large cast takes no memory in the exact run, and the exact values are the same for it."""

import pytest
import torch

from xbench.ops.traced import arithmetic
from xbench.ops.traced.bound import Replays

X = torch.linspace(-3, 3, 24).view(4, 6).bfloat16()


@pytest.fixture(autouse=True)
def every_cast_is_large(monkeypatch):
    monkeypatch.setattr(arithmetic, "_SHARED_ELEMENTS", 0)


def exact(reference):
    replays = Replays(lambda each: reference(each.input("x", X)), torch.bfloat16, "float32")
    return [output.value for output in replays.exact]


def writes_the_cast(x):
    row = (cast := x.to(torch.float32))[1]
    try:
        row.mul_(2)
    except Exception:
        pytest.fail("the reference saw an error")
    return cast, x


def writes_the_operand(x):
    cast = (doubled := x * 2).float()
    torch.neg(x, out=doubled)
    return cast, doubled


def changes_the_order(x):
    last = x.view(1, 2, 3, 4).to(torch.float32, memory_format=torch.channels_last)
    return last.permute(0, 2, 3, 1).view(-1), x[1:].float().as_strided((2,), (1,), 0)


def test_it_shares():
    first, second = exact(lambda x: (x, x.float()))
    assert first.data_ptr() == second.data_ptr()


@pytest.mark.parametrize("reference", [writes_the_cast, writes_the_operand, changes_the_order])
def test_the_values_are_pytorchs(reference):
    for found, expected in zip(exact(reference), reference(X.clone()), strict=True):
        assert torch.equal(found, expected.double())
