"""Mistakes in a scan, a masked mean and a scalar loss, and sound ways to do the same."""

import torch
import torch.nn.functional as F

from tests.support.traced_gallery.entry import normal, running_sum, users_op


def scan_inputs(rows=8, width=300, dtype=torch.float16):
    return {"x": normal(rows, width, dtype=dtype)}


@users_op(scan_inputs)
def cumsum(x):
    return x.float().cumsum(-1).to(x.dtype)


def scan_in_blocks(x, block, carry_dtype=torch.float32):
    parts, carry = [], 0
    for part in x.float().split(block, -1):
        parts.append(part.cumsum(-1) + carry)
        carry = parts[-1][:, -1:].to(carry_dtype)
    return torch.cat(parts, -1).to(x.dtype)


@cumsum.wrong(r"2\d{3} of 2400 elements are wrong")
def exclusive(x):
    return F.pad(x.float().cumsum(-1), (1, -1)).to(x.dtype)


@cumsum.wrong("indices 256 to 299 of axis 1")
def last_block_has_no_carry(x):
    return torch.cat([part.float().cumsum(-1) for part in x.split(256, -1)], -1).to(x.dtype)


@cumsum.wrong("loses precision")
def carries_in_float16(x):
    return scan_in_blocks(x, 32, x.dtype)


@cumsum.sound()
def blocks_with_a_carry(x):
    return scan_in_blocks(x, 32)


@cumsum.sound()
def serial(x):
    return scan_in_blocks(x, 1)


@cumsum.sound()
def hillis_steele(x):
    y = x.float()
    for bit in range((x.size(-1) - 1).bit_length()):
        y = y + F.pad(y, (2**bit, -(2**bit)))
    return y.to(x.dtype)


def pooling_inputs(batch=8, seq=70, width=32, dtype=torch.float16):
    lengths = torch.randint(1, seq + 1, (batch, 1))
    lengths[0], lengths[-1] = seq, 0
    return {"x": normal(batch, seq, width, dtype=dtype), "mask": torch.arange(seq) < lengths}


@users_op(pooling_inputs)
def masked_mean(x, mask):
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1)


def kept(x, mask):
    return x.float().where(mask[..., None], 0)


def count(mask):
    return mask.sum(1, keepdim=True).clamp_min(1)


@masked_mean.wrong("indices 1 to 6 of axis 0")
def divides_by_the_padded_length(x, mask):
    return kept(x, mask).mean(1).to(x.dtype)


@masked_mean.wrong("divided by zero.*index 7 of axis 0")
def divides_an_empty_row_by_zero(x, mask):
    return (kept(x, mask).sum(1) / mask.sum(1, keepdim=True)).to(x.dtype)


@masked_mean.wrong(r"^y\[7, \d+\].*expected 0 ")
def reads_one_token_of_padding(x, mask):
    return (kept(x, F.pad(mask, (1, -1), value=True)).sum(1) / count(mask)).to(x.dtype)


@masked_mean.wrong("loses precision", "bfloat16")
def sums_in_bfloat16(x, mask):
    return running_sum(kept(x, mask).unbind(1), x.dtype) / count(mask)


@masked_mean.sound()
def multiplies_by_a_reciprocal(x, mask):
    return (running_sum(kept(x, mask).unbind(1)) * count(mask).reciprocal()).to(x.dtype)


@masked_mean.sound()
def as_a_product(x, mask):
    return ((mask / count(mask))[:, None] @ x.float())[:, 0].to(x.dtype)


def loss_inputs(elements=4100, dtype=torch.float16):
    return {"x": normal(elements, dtype=dtype), "target": normal(elements, dtype=dtype)}


@users_op(loss_inputs)
def mse_loss(x, target):
    return F.mse_loss(x.float(), target.float())


def squared_errors(x, target):
    return (x.float() - target).square()


def block_sums(x, target):
    return [block.sum() for block in squared_errors(x, target).split(128)]


@mse_loss.wrong(r"^y(\[\])? is [\d.]+, expected [\d.]+ ±")
def drops_the_last_block(x, target):
    return running_sum(block_sums(x, target)[:-1]) / len(x)


@mse_loss.wrong(r"^y(\[\])? is [\d.]+, expected [\d.]+ ±")
def divides_by_n_minus_one(x, target):
    return squared_errors(x, target).sum() / (len(x) - 1)


@mse_loss.wrong(r"^y(\[\])? is [\d.]+, expected [\d.]+ ±", "bfloat16")
def atomic_adds_in_bfloat16(x, target):
    return running_sum(block_sums(x, target), x.dtype).float() / len(x)


@mse_loss.sound()
def atomic_adds_in_float32(x, target):
    return running_sum([block / len(x) for block in block_sums(x, target)[::-1]])


@mse_loss.sound()
def strided_lanes(x, target):
    lanes = F.pad(squared_errors(x, target), (0, -len(x) % 32)).view(-1, 32)
    return running_sum(running_sum(lanes)) * (1 / len(x))


def long_rows(rows=13, width=2048, dtype=torch.float16):
    return {"x": normal(rows, width, dtype=dtype)}


@users_op(long_rows)
def sum_of_squares(x):
    return x.float().square().sum(-1)


@sum_of_squares.sound()
def one_running_sum(x):
    sums = x.float().square().cpu().numpy().cumsum(-1, dtype="float32")
    return torch.from_numpy(sums[:, -1].copy()).to(x.device)


@sum_of_squares.wrong("towards zero|elements are wrong")
def misses_the_last_square(x):
    return x[:, :-1].float().square().sum(-1)
