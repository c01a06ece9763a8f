"""The GPU targets, by name."""

from collections.abc import Callable
from dataclasses import replace

from netkiln.targets.description import Target
from netkiln.targets.gpu.description import Gpu

#: The names that `netkiln targets` and error messages list.
GPU_NAMES = ("opencl",)


def find_gpu_target(name: str, find_cpu: Callable[[str], Target]) -> Target | None:
    """None if `name` is no GPU target. `find_cpu` looks up the CPU that drives the device."""
    if name not in GPU_NAMES:
        return None
    cpu = find_cpu("host")
    return replace(cpu, name=name, halide=f"{cpu.halide}-opencl", gpu=Gpu("opencl"))
