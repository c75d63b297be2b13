"""`hip_launcher`: the HIP demo's kernels, in process."""

from xbench.backends.launcher import Launcher

BACKEND = Launcher(
    name="hip_launcher",
    target="hip",
    description="the HIP demo's kernels, in process",
    verified="emulated",
)
