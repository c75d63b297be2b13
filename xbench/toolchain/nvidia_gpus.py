"""Which NVIDIA GPUs a CUDA program may use, found without a device context, so fork is safe."""

import functools
import os


def visible_capabilities() -> set[int]:
    """Compute capabilities, such as 90, of the GPUs that CUDA_VISIBLE_DEVICES may leave visible."""
    gpus = listed_gpus()
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return set(gpus.values())
    visible: set[int] = set()
    for name in names.split(","):
        # CUDA reads the list up to the first name that is not valid.
        if not (candidates := _candidates(name.strip(), gpus)):
            break
        visible.update(candidates)
    return visible


def _candidates(name: str, gpus: dict[str, int]) -> list[int]:
    """The capabilities of the GPUs that one name in CUDA_VISIBLE_DEVICES could mean."""
    capabilities = list(gpus.values())
    if name.startswith("GPU-"):
        return [gpus[uuid] for uuid in gpus if uuid.lower().startswith(name.lower())]
    if name.isdecimal() and int(name) < len(gpus):
        # NVML counts in PCI order. CUDA by default puts first the GPU that it guesses is fastest.
        same_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        return [capabilities[int(name)]] if same_order else capabilities
    return capabilities if name.startswith("MIG-") else []


@functools.cache
def listed_gpus() -> dict[str, int]:
    """Every GPU's capability by its UUID, in NVML's order. NVML ignores CUDA_VISIBLE_DEVICES."""
    try:
        import pynvml
    except ImportError:
        return {}
    try:
        pynvml.nvmlInit()
        try:
            gpus = {}
            for handle in map(
                pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())
            ):
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
                gpus[os.fsdecode(pynvml.nvmlDeviceGetUUID(handle))] = 10 * major + minor
            return gpus
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return {}
