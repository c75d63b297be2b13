"""Whether PyTorch's operators made all of a call's results, or some other code wrote any."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xbench.ops.interface import Tensors

_OWN_NAMESPACES = ("aten", "prim", "prims", "profiler")


class _Watch(TorchDispatchMode):
    """A kernel that gets addresses is invisible here, but the bytes that it changes are not."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._checksums: dict[int, tuple[int, int]] = {}
        self.saw_other_code = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_other_code |= op.namespace not in _OWN_NAMESPACES
        if self.saw_other_code:
            return op(*args, **kwargs or {})
        self.verify((args, kwargs))
        result = op(*args, **kwargs or {})
        for key, contents in _storages(result) if "empty" in op.__name__ else ():
            # A new block may hold the right result already, from an earlier call.
            self._checksums[key] = _checksum(contents.fill_(0xFF))
        self.record((args, kwargs, result))
        return result

    def record(self, tensors: object) -> None:
        self._checksums.update((key, _checksum(contents)) for key, contents in _storages(tensors))

    def verify(self, tensors: object, must_know: bool = False) -> None:
        for key, contents in _storages(tensors):
            known = self._checksums.get(key)
            changed = must_know if known is None else known != _checksum(contents)
            # Memory that NumPy or from_blob has seen cannot be resized.
            self.saw_other_code |= changed or not contents.untyped_storage().resizable()


def _storages(tensors: object) -> Iterator[tuple[int, Tensor]]:
    for leaf in tree_leaves(tensors):
        storage = leaf.untyped_storage() if isinstance(leaf, Tensor) else leaf
        storage = storage._untyped_storage if isinstance(storage, torch.TypedStorage) else storage
        if isinstance(storage, torch.UntypedStorage) and storage.nbytes():
            contents = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            yield storage._cdata, contents


def _checksum(contents: Tensor) -> tuple[int, int]:
    """The second sum shows values that have only changed places."""
    whole = len(contents) // 8 * 8
    words = contents[:whole].view(torch.int64)
    return int(words.sum()) + int(contents[whole:].sum()), int(words[::3].sum())


def only_pytorch(
    launch: Callable[[], None], operands: Tensors, outputs: Callable[[], Tensors]
) -> bool:
    """False where that cannot be told."""
    with suppress(Exception):
        (watch := _Watch()).record(operands)
        with watch:
            launch()
        watch.verify(outputs(), must_know=True)
        return not watch.saw_other_code
    return False
