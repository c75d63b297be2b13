import pytest
import torch

from xbench.errors import Wrong
from xbench.ops.builtin.dropout_mask import check_mask, check_mask_is_new


def random_mask(shape, drop=0.1, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) >= drop


@pytest.mark.parametrize("drop", [0, 0.001, 0.1, 0.5, 0.99])
def test_independent_masks_pass(drop):
    for seed, shape in enumerate([(1,), (1, 1), (3, 8), (4096, 8), (2, 3, 5, 700), (1, 50000)] * 5):
        check_mask(random_mask(shape, drop, seed), drop)
        check_mask_is_new(
            random_mask(shape, drop, seed), random_mask(shape, drop, seed + 100), drop
        )


def never_dropping_the_last_column():
    keep = random_mask((1024, 512))
    keep[:, -1] = True
    return keep


@pytest.mark.parametrize(
    ("keep", "cause"),
    [
        (random_mask((64, 512), 0.9), "kept share of 0.1"),
        (random_mask((256, 512), 0.11), "kept share of 0.8"),
        (random_mask((64, 512), 0), "kept share of 1.0"),
        (random_mask((64, 512), 1), "kept share of 0.0"),
        (random_mask((1, 512)).repeat(64, 1), "repeats along axis 0"),
        (random_mask((64, 128)).repeat_interleave(4, 1), "repeats along axis 1"),
        (random_mask((1, 30, 100)).repeat(3, 1, 1), "repeats along axis 0"),
        (random_mask(4096).repeat(25).view(1024, 100), "its counter wraps"),
        (never_dropping_the_last_column(), "in column 511"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_biased_or_repeated_masks_fail(keep, cause):
    with pytest.raises(Wrong, match=cause):
        check_mask(keep, 0.1)


@pytest.mark.parametrize(("rows", "cause"), [(16, "repeats along axis 0"), (1, "chance of a zero")])
@pytest.mark.parametrize("drop", [0.03, 0.3, 0.9])
def test_a_wrong_share_is_blamed_on_repeats_only_where_there_are_some(rows, cause, drop):
    for seed in range(20):
        with pytest.raises(Wrong, match=cause):
            check_mask(random_mask((16 // rows, 1000), drop, seed).repeat(rows, 1), 0.1)


def test_one_row_repeated_is_named_whatever_its_kept_share():
    for seed in range(200):
        with pytest.raises(Wrong, match="repeats along axis 0"):
            check_mask(random_mask((1, 1000), seed=seed).repeat(16, 1), 0.1)


def test_the_same_mask_twice_fails():
    with pytest.raises(Wrong, match="repeats the mask"):
        check_mask_is_new(random_mask((8, 256)), random_mask((8, 256)), 0.1)
