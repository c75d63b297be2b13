"""For ops from a PyTorch reference: every wrong kernel is caught and explained. No sound one is."""

import functools
import re
from contextlib import suppress

import pytest
import torch

import xbench
from tests.support.traced_gallery import (  # noqa: F401
    activations,
    attention,
    indices,
    norms,
    products,
    quantised,
    reductions,
    softmaxes,
)
from tests.support.traced_gallery.entry import KERNELS
from xbench.errors import Wrong
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet, ReferenceCache, Unsuitable
from xbench.ops.precision import products_in
from xbench.ops.traced import steps

SOUND = [name for name, kernel in KERNELS.items() if not kernel.cause]
WRONG = [name for name, kernel in KERNELS.items() if kernel.cause and not kernel.hard]
WRONG_ON_HARD_INPUTS = [name for name, kernel in KERNELS.items() if kernel.hard]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True, scope="module")
def references_are_freed():
    yield
    references_for.cache_clear()


@functools.cache
def references_for(op, dtype, params, device, hard):
    """An op's kernels share these, as finding a bound takes far longer than using it."""
    op_case, found = op.for_case(op.case((), dtype, dict(params))), []
    for input_set in op_case.hard_input_sets(0) if hard else [InputSet(op_case, 0)]:
        with suppress(Unsuitable):
            inputs = input_set.tensors(torch.device(device))
            found.append(Reference(op_case, inputs, input_set, cache=ReferenceCache(2**30)))
    assert found
    return found


def errors_of(kernel, dtype, device, hard, reasons=None):
    """Of each output on each set of inputs. Raises Wrong, unless there is a list for reasons."""
    errors = []
    for reference in references_for(kernel.op, dtype, tuple(kernel.params.items()), device, hard):
        op_case = reference.op_case
        inputs = {name: tensor.clone() for name, tensor in reference.inputs.items()}
        with products_in("float32"):
            returned = kernel.function(**inputs, **op_case.signature.scalars)
        returned = returned if isinstance(returned, tuple) else (returned,)
        outputs = dict(zip(op_case.outputs, returned, strict=True))
        for name, operand in op_case.outputs.items():
            tensor = outputs[name]
            assert (tensor.shape, tensor.dtype) == (operand.shape, getattr(torch, operand.dtype))
        try:
            errors += reference.check(outputs).values()
        except Wrong as error:
            if reasons is None:
                raise
            reasons.append(str(error))
    return errors


def first_of_each_op(names):
    return {KERNELS[name].op: KERNELS[name] for name in reversed(names)}


def test_the_gallery_is_large_enough():
    assert len(WRONG) + len(WRONG_ON_HARD_INPUTS) >= 50
    assert len(SOUND) >= 30
    assert len(first_of_each_op(WRONG)) >= 10
    assert first_of_each_op(WRONG).keys() == first_of_each_op(SOUND).keys()


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_is_caught_and_explained(name, device):
    kernel = KERNELS[name]
    with pytest.raises(Wrong, match=kernel.cause):
        errors_of(kernel, kernel.dtypes[0], device, hard=False)


@pytest.mark.parametrize("name", WRONG_ON_HARD_INPUTS)
def test_hard_inputs_expose_a_fault_that_the_ops_own_inputs_hide(name, device):
    kernel = KERNELS[name]
    errors_of(kernel, kernel.dtypes[0], device, hard=False)
    # On some devices an earlier set already shows the fault, in an element or two.
    errors_of(kernel, kernel.dtypes[0], device, hard=True, reasons=(reasons := []))
    assert any(re.search(kernel.cause, reason) for reason in reasons), reasons


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in SOUND for dtype in KERNELS[name].dtypes]
)
def test_a_sound_kernel_passes_on_all_inputs_with_no_wider_bound(name, dtype, device):
    for hard in (False, True):
        errors = errors_of(KERNELS[name], dtype, device, hard)
        assert [error.widened for error in errors] == [None] * len(errors)


@pytest.mark.parametrize("op", first_of_each_op(WRONG), ids=lambda op: op.name)
def test_compare_tells_a_wrong_kernel_from_a_sound_one(op, device):
    wrong, sound = first_of_each_op(WRONG)[op], first_of_each_op(SOUND)[op]
    quick = {"warmup": 0, "iters": 1, "cache": "hot", "threads": 1, "device": device}
    functions = {"wrong": wrong.function, "sound": sound.function}
    report = xbench.compare(op, functions, dtype=wrong.dtypes[0], **wrong.params, **quick)
    caught, passed = report.results
    assert (caught.status, caught.timing) == ("wrong", None), caught.reason
    assert re.search(wrong.cause, caught.reason), caught.reason
    assert (passed.status, passed.reason) == ("ok", None)
    assert {error.widened for error in passed.check.outputs.values()} == {None}


def test_a_matrix_unit_that_truncates_passes_where_a_long_sum_cancels():
    def make_inputs():
        a, b = torch.randn(48, 8192).bfloat16(), torch.randn(8192, 48).bfloat16()
        return {"a": torch.cat([a, a], 1), "b": torch.cat([b, -b])}

    def product(a, b):
        total = torch.zeros(48, 48, dtype=torch.int64)
        for left, right in zip(a.double().split(16, 1), b.double().split(16), strict=True):
            # The bits that float32 lacks are cut off.
            total = torch.addmm(total.view(torch.float64), left, right).view(torch.int64) & -(2**29)
        return total.view(torch.float64).bfloat16()

    op = xbench.op(lambda a, b: a @ b, make_inputs)
    (reference,) = references_for(op, "bfloat16", (), "cpu", False)
    (error,) = reference.check({"y": product(**reference.inputs)}).values()
    assert error.widened is None


@pytest.mark.parametrize("part_elements", [2**7, 2**11])
def test_attention_in_parts_is_the_whole(monkeypatch, part_elements):
    monkeypatch.setattr(steps, "_PART_ELEMENTS", part_elements)
    q, k, v = (torch.randn(5, heads, 16, 8, dtype=torch.float64) for heads in (4, 2, 2))
    options = {"is_causal": True, "enable_gqa": True, "scale": 0.3}
    whole = torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)
    torch.testing.assert_close(steps.attention(q, k, v, **options), whole)
