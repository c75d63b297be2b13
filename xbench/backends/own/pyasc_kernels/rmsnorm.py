"""rmsnorm, with a residual and rstd. Each vector core takes rows in turn.

A row that fits the unified buffer is read once. A wider one is read twice, in pieces.
"""

import asc

STRIP = 64
"""The floats that one repeat of a vector instruction takes."""
BLOCK = 8
"""The floats in 32 bytes, which is how every operand is aligned."""


@asc.jit
def vector_barrier() -> None:
    asc.pipe_barrier(asc.PipeID.PIPE_V)


@asc.jit
def load(to: asc.LocalTensor, queue: asc.TQue, start: asc.GlobalAddress, count: int) -> None:
    source = asc.GlobalTensor()
    source.set_global_buffer(start)
    buffer = queue.alloc_tensor(start.dtype)
    burst = asc.DataCopyExtParams(1, count * start.dtype.sizeof())
    asc.data_copy_pad(buffer, source, burst, asc.DataCopyPadExtParams(start.dtype))
    queue.enque(buffer)
    loaded = queue.deque(start.dtype)
    if start.dtype == asc.float32:
        asc.muls(to, loaded, 1.0, count)
    else:
        asc.cast(to, loaded, asc.RoundMode.CAST_NONE, count)
    vector_barrier()
    queue.free_tensor(loaded)


@asc.jit
def store(start: asc.GlobalAddress, queue: asc.TQue, values: asc.LocalTensor, count: int) -> None:
    buffer = queue.alloc_tensor(start.dtype)
    if start.dtype == asc.float32:
        asc.muls(buffer, values, 1.0, count)
    else:
        asc.cast(buffer, values, asc.RoundMode.CAST_RINT, count)
    vector_barrier()
    queue.enque(buffer)
    ready = queue.deque(start.dtype)
    target = asc.GlobalTensor()
    target.set_global_buffer(start)
    asc.data_copy_pad(target, ready, asc.DataCopyExtParams(1, count * start.dtype.sizeof()))
    queue.free_tensor(ready)


@asc.jit
def store_rstd(place: asc.GlobalAddress, queue: asc.TQue, rstd: asc.LocalTensor) -> None:
    """Not `store`: pyasc compiles a function for the types of its first call alone.

    Nor `set_value`, which writes whole cache lines, and so would overwrite other cores' rows.
    """
    buffer = queue.alloc_tensor(asc.float32)
    asc.muls(buffer, rstd, 1.0, 1)
    queue.enque(buffer)
    ready = queue.deque(asc.float32)
    target = asc.GlobalTensor()
    target.set_global_buffer(place)
    asc.data_copy_pad(target, ready, asc.DataCopyExtParams(1, 4))
    queue.free_tensor(ready)


@asc.jit
def reserve(pipe: asc.TPipe, count: int) -> asc.LocalTensor:
    buffer = asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(buffer, count * 4)
    return buffer.get(asc.float32)


@asc.jit
def add_squares(
    lanes: asc.LocalTensor, h: asc.LocalTensor, scratch: asc.LocalTensor, count: int
) -> None:
    asc.mul(scratch, h, h, count)
    vector_barrier()
    whole = count // STRIP
    if whole > 0:
        # A result carries from one repeat to the next only through the second source.
        asc.add(lanes, scratch, lanes, STRIP, whole, asc.BinaryRepeatParams(1, 1, 1, 0, BLOCK, 0))
        vector_barrier()
    if count % STRIP > 0:
        asc.add(lanes, scratch[whole * STRIP :], lanes, count % STRIP)
        vector_barrier()


@asc.jit
def find_rstd(
    rstd: asc.LocalTensor,
    lanes: asc.LocalTensor,
    scratch: asc.LocalTensor,
    width: float,
    eps: float,
) -> None:
    """Fills a block with rstd. Reading it on the scalar unit would stall the copies."""
    asc.whole_reduce_sum(scratch, lanes, STRIP, 1, 1, 1, BLOCK)
    vector_barrier()
    asc.brcb(rstd, scratch, 1, asc.BrcbRepeatParams(1, BLOCK))
    vector_barrier()
    asc.muls(rstd, rstd, 1.0 / width, BLOCK)
    vector_barrier()
    asc.adds(rstd, rstd, eps, BLOCK)
    vector_barrier()
    # rsqrt is accurate to only about three digits.
    asc.sqrt(rstd, rstd, BLOCK)
    asc.duplicate(scratch, 1.0, BLOCK)
    vector_barrier()
    asc.div(rstd, scratch, rstd, BLOCK)
    vector_barrier()


@asc.jit
def rmsnorm(
    x: asc.GlobalAddress,
    weight: asc.GlobalAddress,
    residual: asc.GlobalAddress,
    y: asc.GlobalAddress,
    residual_out: asc.GlobalAddress,
    rstd: asc.GlobalAddress,
    rows: int,
    cols: int,
    piece: int,
    adds_residual: int,
    gives_rstd: int,
    width: float,
    eps: float,
) -> None:
    """`piece` is a multiple of STRIP, and `width` is `cols` as a float."""
    pipe = asc.TPipe()
    in_queue = asc.TQue(asc.TPosition.VECIN, 1)
    out_queue = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_queue, 2, piece * x.dtype.sizeof())
    pipe.init_buffer(out_queue, 2, piece * x.dtype.sizeof())
    h = reserve(pipe, piece)
    scratch = reserve(pipe, piece)
    gain = reserve(pipe, piece)
    lanes = reserve(pipe, STRIP)
    scale = reserve(pipe, STRIP)
    if cols <= piece:
        load(gain, in_queue, weight, cols)

    for row in range(asc.get_block_idx(), rows, asc.get_block_num()):
        asc.duplicate(lanes, 0.0, STRIP)
        vector_barrier()
        for sweep in asc.static_range(2):
            for col in range(0, cols, piece):
                count = piece if cols - col > piece else cols - col
                at = row * cols + col
                if sweep == 0 or cols > piece:
                    load(h, in_queue, x + at, count)
                    if adds_residual > 0:
                        load(scratch, in_queue, residual + at, count)
                        asc.add(h, h, scratch, count)
                        vector_barrier()
                if sweep == 0:
                    if adds_residual > 0:
                        store(residual_out + at, out_queue, h, count)
                    add_squares(lanes, h, scratch, count)
                else:
                    if cols > piece:
                        load(gain, in_queue, weight + col, count)
                    strips = (count + STRIP - 1) // STRIP
                    broadcast = asc.BinaryRepeatParams(1, 1, 0, BLOCK, BLOCK, 0)
                    asc.mul(h, h, scale, STRIP, strips, broadcast)
                    vector_barrier()
                    asc.mul(h, h, gain, count)
                    vector_barrier()
                    store(y + at, out_queue, h, count)
            if sweep == 0:
                find_rstd(scale, lanes, scratch, width, eps)
                if gives_rstd > 0:
                    store_rstd(rstd + row, out_queue, scale)
