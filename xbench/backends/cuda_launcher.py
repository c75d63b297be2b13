"""`cuda_launcher`: the CUDA demo's kernels, in process."""

from xbench.backends.launcher import Launcher

BACKEND = Launcher(
    name="cuda_launcher",
    target="cuda",
    description="the CUDA demo's kernels, in process",
    verified="hardware",
)
