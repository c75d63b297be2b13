import torch

from tests.support.kernels import reference_for
from xbench.ops.bits import digest
from xbench.ops.random_bits import bell, mix
from xbench.ops.rowwise import blocks


def inputs(*args, **options):
    return reference_for(*args, **options).inputs


def test_the_generator_is_splitmix64():
    # The first outputs for the seed 0, as every implementation gives them.
    bits = [int(word) % 2**64 for word in mix(torch.arange(1, 3), 0)]
    assert bits == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_noise_has_mean_0_and_deviation_1():
    noise = bell(mix(torch.arange(200_000), 5))
    assert abs(float(noise.mean())) < 0.01
    assert abs(float(noise.std()) - 1) < 0.01


def test_the_bytes_are_the_same_on_every_host():
    assert (
        digest(inputs("layernorm", (9, 100), "bfloat16", {"residual": True})) == "71a88bd9ad125fbe"
    )
    assert (
        digest(inputs("softmax_dropout", (9, 10, 11), "float32", {"axis": 1})) == "e16db8880fe4f280"
    )


def test_the_bytes_do_not_depend_on_the_size_of_a_block(monkeypatch):
    whole = inputs("softmax", (5, 40, 33), "float16", {"axis": 1})
    monkeypatch.setattr(blocks, "_CPU_ELEMENTS", 100)
    assert torch.equal(inputs("softmax", (5, 40, 33), "float16", {"axis": 1})["x"], whole["x"])


def test_the_seed_and_the_input_set_number_change_every_input():
    first = inputs("layernorm", (4, 64), "float32")
    for options in ({"seed": 1}, {"number": 1}):
        other = inputs("layernorm", (4, 64), "float32", **options)
        assert not any(torch.equal(first[name], other[name]) for name in first)


def test_the_digest_sees_a_bit_and_an_order():
    x = torch.arange(100.0)
    flipped = x.clone()
    flipped.view(torch.int32)[50] ^= 1
    assert len({digest({"x": each}) for each in (x, flipped, x.flip(0))}) == 3
