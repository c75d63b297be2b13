"""The timed calls do the work: none is put off until later, or remembered from before."""

import time
from collections import UserDict

import pytest
import torch

from tests.support.kernels import DEVICES, results_of
from xbench.measure import advice
from xbench.measure.timing.new_inputs import shifted

pytestmark = pytest.mark.parametrize("device", DEVICES)
SHAPE = (32, 256)
WORK_S = 0.02


def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def memoised(key_of, work_s=0.0):
    seen = {}

    def kernel(x, weight, eps):
        if (key := key_of(x, weight)) not in seen:
            time.sleep(work_s)
            seen[key] = norm(x, weight, eps)
        return seen[key].clone()

    return kernel


def content(tensor):
    return tensor.cpu().numpy().tobytes()


def test_a_result_remembered_by_less_than_the_inputs_is_wrong(device):
    keys = {
        "pointer": lambda x, weight: x.data_ptr(),
        "version": lambda x, weight: (x.data_ptr(), x._version, weight._version),
        "first values": lambda x, weight: (content(x[0, :8]), content(weight[:8])),
        "sums": lambda x, weight: (int(x.view(torch.int32).sum()), content(weight)),
        "x alone": lambda x, weight: content(x),
    }
    kernels = {name: memoised(key_of) for name, key_of in keys.items()}
    for name, row in results_of("rmsnorm", kernels, SHAPE, device=device, cache="hot").items():
        assert row.status == "wrong" and "remembered (cached) result" in row.reason, name


@pytest.mark.parametrize("key_of", [content, lambda tensor: int(tensor.view(torch.int64).sum())])
def test_a_result_remembered_by_all_of_the_inputs_is_timed_in_full(device, key_of):
    kernel = memoised(lambda x, weight: (key_of(x), key_of(weight)), WORK_S)
    row = results_of("rmsnorm", {"it": kernel}, SHAPE, device=device, cache="hot")["it"]
    assert row.status == "ok" and advice.NEW_INPUTS in row.warnings
    assert min(row.timing.samples_us) > 0.9 * WORK_S * 1e6


def test_a_statistic_remembered_by_a_sum_is_timed_in_full(device):
    seen = {}

    def kernel(x, weight, eps):
        if (key := round(float(x.double().square().sum().log()), 6)) not in seen:
            time.sleep(WORK_S)
            seen[key] = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        return (x * seen[key] * weight).to(x.dtype)

    row = results_of("rmsnorm", {"it": kernel}, SHAPE, device=device, cache="hot")["it"]
    assert row.status == "ok" and min(row.timing.samples_us) > 0.9 * WORK_S * 1e6


def test_new_inputs_keep_a_masks_values(device):
    mask = torch.tensor([0, 1, -torch.inf, 1], device=device)
    assert shifted(mask, 1).tolist() == [1, 0, 1, -torch.inf]


def test_work_put_off_until_an_output_is_read_is_wrong_or_timed(device):
    class Subclass(torch.Tensor):
        pass

    class Lazy(UserDict):
        def __getitem__(self, name):
            time.sleep(WORK_S)
            return self.data[name]()

    kernels = {
        "subclass": lambda x, weight, eps: norm(x, weight, eps).as_subclass(Subclass),
        "negated": lambda x, weight, eps: torch._neg_view(-norm(x, weight, eps)),
        "mapping": lambda x, weight, eps: Lazy(y=lambda: norm(x, weight, eps)),
    }
    rows = results_of("rmsnorm", kernels, SHAPE, device=device, cache="hot")
    for name in ("subclass", "negated"):
        assert rows[name].status == "wrong" and "Return a plain tensor" in rows[name].reason
    assert rows["mapping"].timing.wall_us > 0.9 * WORK_S * 1e6
