"""Tensors as raw files, for a program's `--inputs` and `--outputs`."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from xbench.errors import Failed, Wrong
from xbench.ops.bits import poison
from xbench.ops.interface import Operand, Tensors


class TensorFiles:
    """Files are resized rather than recreated, as faulting in pages costs more than the copy."""

    def __init__(self, scratch: Sequence[Path]) -> None:
        self._scratch = scratch
        self._root = scratch[0]

    @property
    def inputs(self) -> Path:
        return self._root / "inputs"

    @property
    def outputs(self) -> Path:
        return self._root / "outputs"

    def write(self, inputs: Tensors, outputs: Mapping[str, Operand]) -> None:
        """Write the inputs, and poison the outputs so that stale outputs cannot pass the check."""
        sizes = {name: tensor.nbytes for name, tensor in inputs.items()}
        self._make_room(sum(sizes.values()) + sum(out.bytes for out in outputs.values()))
        _resize(self.inputs, sizes)
        _resize(self.outputs, {name: operand.bytes for name, operand in outputs.items()})
        for name, tensor in inputs.items():
            _mapped(self.inputs / f"{name}.bin", tensor.shape, tensor.dtype).copy_(tensor)
        for name, operand in outputs.items():
            poison(self._output(name, operand))

    def read(self, outputs: Mapping[str, Operand], device: torch.device) -> Tensors:
        for name, operand in outputs.items():
            path = self.outputs / f"{name}.bin"
            size = path.stat().st_size if path.is_file() else 0
            if size != operand.bytes:
                raise Wrong(
                    f"{name}.bin has {size} bytes, expected {operand.bytes}: "
                    f"{operand.dtype} of shape {list(operand.shape)}"
                )
        return {k: self._output(k, out).to(device, copy=True) for k, out in outputs.items()}

    def _output(self, name: str, operand: Operand) -> torch.Tensor:
        return _mapped(self.outputs / f"{name}.bin", operand.shape, getattr(torch, operand.dtype))

    def _make_room(self, needed_bytes: int) -> None:
        """Writing to a mapped file on a full file system raises SIGBUS, so check space first."""
        for root in self._scratch:
            held = sum(path.stat().st_size for path in root.glob("*puts/*.bin"))
            if shutil.disk_usage(root).free + held > needed_bytes + (1 << 20):
                self._root = root
                return
        raise Failed(
            f"its tensors need {needed_bytes / 1e9:.1f} GB of temporary files: "
            "set TMPDIR to a folder with that much room"
        )


def _resize(folder: Path, sizes: Mapping[str, int]) -> None:
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.bin"):
        if path.stem not in sizes:
            path.unlink()
    for name, size in sizes.items():
        path = folder / f"{name}.bin"
        path.touch()
        os.truncate(path, size)


def _mapped(path: Path, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    count = torch.Size(shape).numel()
    if count == 0:
        return torch.empty(tuple(shape), dtype=dtype)
    return torch.from_file(str(path), shared=True, size=count, dtype=dtype).view(tuple(shape))
