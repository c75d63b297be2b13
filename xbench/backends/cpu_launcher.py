"""`cpu_launcher`: the CPU demo's kernels, in process."""

from xbench.backends.launcher import Launcher

BACKEND = Launcher(
    name="cpu_launcher",
    target="cpu",
    description="the CPU demo's kernels, in process",
    verified="hardware",
)
