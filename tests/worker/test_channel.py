"""Tensors cross to a row's process bit for bit, whatever their sizes."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import pytest
import torch

from xbench.ops.bits import same_bits
from xbench.worker.isolation import channel


@pytest.mark.parametrize("seed", range(10))
def test_any_tensors_arrive_through_a_small_window(monkeypatch, seed):
    monkeypatch.setattr(channel, "_WINDOW_BYTES", 101)
    chance, tensors = random.Random(seed), []
    for dtype in (torch.float32, torch.bfloat16, torch.int8, torch.bool) * 3:
        shape = [chance.choice([0, 1, 1, 2, 7, 13]) for _ in range(chance.randrange(4))]
        raw = torch.randint(256, (8000 * dtype.itemsize,), dtype=torch.uint8).view(dtype)
        tensor = raw[3 : 3 + torch.Size(shape).numel()].view(shape)
        tensors.append(
            tensor if dtype == torch.bool else tensor.permute(list(range(len(shape)))[::-1])
        )
    with os.fdopen(os.memfd_create("test")) as file, ThreadPoolExecutor(1) as pool:
        one, other = (
            channel.Channel(end, channel.SharedMemory(file.fileno()), None) for end in Pipe()
        )
        received = pool.submit(other.receive)
        one.send({"tensors": tensors})
        assert all(map(same_bits, received.result()["tensors"], tensors))
        assert [each.shape for each in received.result()["tensors"]] == [t.shape for t in tensors]
