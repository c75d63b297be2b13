"""Each rule of the host model rejects a kernel that breaks it, and takes one that just keeps it."""

from pathlib import Path

import pytest

from tests.support.cann import succeed

NO_CAST = "there is no such cast, or not in this mode"
REFUSALS = {
    "unified_buffer": "exceed the unified buffer's 188160 bytes",
    "buffers": "more than 64 buffers",
    "queue_buffers": "more than 8 queue buffers at a position",
    "alignment": "not aligned to 32 bytes",
    "overrun": "runs past the end of its buffer",
    "slice": "a slice starts outside its buffer",
    "split_element": "a copy in ends inside an element",
    "global_overrun": "outside the allocations in global memory",
    "repeats": "repeats 1 to 255 times",
    "mask": "a mask covers 1 to 64 floats",
    "stride": "does not fit its parameter",
    "rounded_copy": "DataCopy would round down to 32 bytes",
    "blocks": "a copy has 1 to 4095 blocks",
    "bfloat16_arithmetic": "there is no bfloat16 arithmetic",
    "widening_mode": NO_CAST,
    "narrowing_mode": NO_CAST,
    "float_to_int8": NO_CAST,
    "unsigned_cast": NO_CAST,
    "rsqrt": "Rsqrt is imprecise",
    "set_value": "two cores use SetValue on one 64-byte cache line",
    "partial_overlap": "overlaps a source in part",
    "carried_source": "reads what it has itself just written",
    "broadcast_in_place": "Brcb cannot work in place",
    "copy_then_vector": "a vector instruction races with a copy in",
    "vector_then_copy": "a copy out races with a vector instruction",
    "overwritten_while_read": "a copy in races with a vector instruction",
    "vector_barrier": "they need a barrier",
    "leak": "a tensor is never freed",
    "use_after_free": "used after it was queued or freed",
    "no_free_buffer": "AllocTensor finds no free buffer",
    "queue_depth": "EnQue passes the queue's depth",
    "empty_queue": "DeQue finds the queue empty",
    "wrong_queue": "a queue that it is not from",
    "padding": "nan",
    "cores": "a launch takes 1 to 40 vector cores",
}


@pytest.fixture(scope="module")
def kernels(toolkit, tmp_path_factory):
    source = Path(__file__).with_name("broken_kernels.asc")
    return toolkit.program(tmp_path_factory.mktemp("rules") / "kernels", source)


def test_every_broken_kernel_is_tried(kernels):
    assert set(succeed(kernels).split()) == set(REFUSALS)


@pytest.mark.parametrize("rule", REFUSALS)
def test_rule(kernels, rule):
    assert succeed(kernels, rule, "sound") in ("ran, and left 0\n", "ran, and left 1\n")
    assert REFUSALS[rule] in succeed(kernels, rule, "broken")
