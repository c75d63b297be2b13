"""Every warning that a row can carry. Each names the likely cause and what helps."""

from xbench.schema.result import (
    ABOVE_CEILING,
    ABOVE_ROOFLINE,
    CPUS_IN_USE,
    DEVICE_IN_USE,
    ONLY_PYTORCH,
)

GATE = (
    "A graph could not capture and replay it (does it launch on the default stream?), so it was "
    "timed as a batch behind a gate, which adds about 1 µs a launch. Launch on the current stream."
)
EVENTS = (
    "It waits for the device inside the call, so its time includes the host's. Remove the "
    "synchronisation, such as .item() or a copy to the host."
)
GATE_MISSED = (
    "The host fell behind the device in some samples, which may hold host delay. Free a CPU core."
)
NOT_INTERLEAVED = (
    "It was not interleaved with the other backends, so drift may affect only this one. "
    "A demo that takes --serve is interleaved."
)
EMULATED = "It ran in an emulator or interpreter, so it is checked and has no time."
NO_ELEMENTS = "The case has no elements, so it is checked and has no time."
PAGE_FAULTS = (
    "It takes page faults on every call, and its time includes them. Reuse memory between calls, "
    "or name the outputs as parameters to get buffers for them."
)
BUSY_THREADS = (
    "Another thread of the worker never went to sleep, and may have slowed it. "
    "Unset OMP_WAIT_POLICY=active or KMP_BLOCKTIME, or stop the thread."
)
ONE_OUTPUT = (
    "It returns the same memory from every call, so its outputs stay in the cache and its time may "
    "be too low. Allocate them in the call, or name them as parameters to get buffers for them."
)
NEW_INPUTS = (
    "It is faster on inputs that it has seen before, as when it remembers results, or a CPU learns "
    "its branches. So each sample is one launch on new inputs, which adds a few µs."
)
ABOVE_PRODUCT = (
    f"{ABOVE_ROOFLINE}: over 5% faster than the best matrix product that was measured on "
    "this device. It may do fewer FLOPs than were counted, as Winograd's method or a sparse mask "
    "allows: state `flops`. Or the device was busy when that product was measured."
)
NO_OWN_KERNEL = f"{ONLY_PYTORCH} If it defines one, the call does not use its result."
PROFILED = "It ran under --profile: an attached profiler slows launches. Time it again without."
SHARED_DEVICE = f"{DEVICE_IN_USE} Stop it, or choose another with --device."
BUSY_CPUS = f"{CPUS_IN_USE} Stop them, or leave them room with --threads."


def throttled(cause: str) -> str:
    return f"The device was throttled ({cause}). Let it cool, or lower --max-time."


def noisy(fixed_count: bool) -> str:
    flag = "--iters" if fixed_count else "--max-time"
    return f"The time is noisy: its interval is wider than ±2%. Quiet the machine, or raise {flag}."


def few_rounds(rounds: int, confidence: float) -> str:
    return f"With --iters {rounds} the interval is only {confidence:.0%} sure. Use 6 or more."


def above_ceiling(cache: str | None) -> str:
    cause = "Use --cache cold" if cache == "hot" else "Its data may stay in a cache, or go unread"
    return f"{ABOVE_CEILING}: over 10% faster than a copy of as many bytes. {cause}."


def widened(output: str, factor: float) -> str:
    return (
        f"The bound of {output} was widened {factor:g} times, as the reference, when PyTorch runs "
        "it, is outside it too. For a stricter check, write the reference's sums in float32."
    )


WEIGHTS_GUESSED = (
    "Some of the problem's weights are equal, and it has other names for them. So `xbench check` "
    "cannot tell whether it mixes them up: use the problem's names."
)


def weights_not_reached(paths: str) -> str:
    return (
        f"It has no parameter or buffer for {paths}, whose initial values are constant and so hide "
        "whether it uses them. `xbench check` tries others."
    )


def not_explained(cause: str) -> str:
    return f"--explain has nothing on it ({cause}). For a vendor's profiler, use --profile."


def no_producer(cause: str) -> str:
    return (
        f"Whether it waits for the kernel before it was not checked ({cause}). The driver must be "
        "able to compile PTX: unset CUDA_DISABLE_PTX_JIT, or install its PTX compiler library."
    )


def no_ceiling(cause: str) -> str:
    return f"The copy could not be timed, so there is no share of it ({cause})."


def own_threads(threads: int) -> str:
    return (
        f"It set PyTorch's thread count to {threads}, and ran with that. "
        "Remove torch.set_num_threads, and use --threads."
    )


def in_groups(size: int) -> str:
    return (
        f"Only {size} of your kernels are loaded at once, so the rows were timed in groups, each "
        "beside the baseline. Run close rows of different groups again together."
    )


def not_isolated(label: str, cause: str) -> str:
    return (
        f"{label} shares a process with other rows, which it could affect: a second process "
        f"could not open the device ({cause})."
    )
