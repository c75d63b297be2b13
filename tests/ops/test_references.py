"""Whatever a reference does, PyTorch's own result passes, and one that is a little off does not."""

import pytest
import torch

from tests.support.references import REFERENCES
from xbench.errors import Wrong
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet, ReferenceCache
from xbench.ops.precision import products_in
from xbench.ops.strides import copy_as
from xbench.ops.traced.arguments import call_reference, named_outputs

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CASES = [(name, dtype) for name, (_, dtypes) in REFERENCES.items() for dtype in dtypes]
# Here PyTorch keeps a mean or a sum in 16 bits, on a CPU or on a GPU.
MAY_BE_WIDENED = {"instance_norm", "batch_norm_training", "conv_transpose", "group_norm", "cumsum"}
# On a GPU, each call of these has errors of its own.
BY_ATOMICS = {"index_add", "bincount"}
FACTORS = {"bfloat16": 1.05, "float32": 1.001}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_reference(name, dtype, device):
    op = REFERENCES[name][0]
    op_case = op.for_case(op.case((), dtype, {}))
    with torch.no_grad(), products_in("float32"):
        inputs = InputSet(op_case, 0).tensors(torch.device(device))
        copies = {key: copy_as(operand, inputs[key]) for key, operand in op_case.inputs.items()}
        outputs = named_outputs(op, call_reference(op.reference, copies), copies)
        outputs = {key: tensor.contiguous() for key, tensor in outputs.items()}
        reference = Reference(op_case, inputs, cache=ReferenceCache(1 << 30))

        errors = reference.check(outputs).values()
        if device == "cpu" or name not in BY_ATOMICS:
            assert {error.over_torch for error in errors} == {1.0}
        most = 8 if name in MAY_BE_WIDENED and dtype == "bfloat16" else 1
        assert max(error.widened or 1 for error in errors) <= most
        assert not [text for text in op_case.warnings if "cannot tell" in text]
        for key, right in outputs.items():
            if right.is_complex() or (right.is_floating_point() and right.element_size() > 1):
                off = right * FACTORS[dtype]
            else:
                off = right.flatten().float().roll(1).to(right.dtype).view(right.shape)
            with pytest.raises(Wrong, match=key):
                reference.check({**outputs, key: off})
