"""Declaring a kernel of the gallery, with the case that it runs on."""

from typing import NamedTuple

import torch

KERNELS = {}


class Kernel(NamedTuple):
    function: object
    op: str
    cause: str | None
    """A pattern for its reason; None for a correct kernel."""
    case: dict


def wrong(op, cause, shape=(16, 1000), dtype="float16", **params):
    def declare(function):
        case = {"shape": shape, "dtype": dtype, **params}
        KERNELS[f"{op}-{function.__name__}"] = Kernel(function, op, cause, case)
        return function

    return declare


def correct(op, **params):
    return wrong(op, None, [(16, 1000), (9, 4099)], ["float16", "bfloat16", "float32"], **params)


def truncate(values):
    return (values.view(torch.int32) & -65536).view(torch.float32).bfloat16()


def mean(values):
    return values.mean(-1, keepdim=True)


def total(values):
    return values.sum(-1, keepdim=True)


def peak(values):
    return values.amax(-1, keepdim=True)
