"""The GPU targets, by name."""

from collections.abc import Callable
from dataclasses import replace

from netkiln.errors import BuildError
from netkiln.targets.description import KIB, Target
from netkiln.targets.gpu.description import Gpu
from netkiln.targets.gpu.devices import chosen_opencl_device

_METAL = Gpu("metal", units=8, lacks=("int64", "uint64", "float64"), features=("metal",))
_DESKTOP = Gpu("opencl", units=32, features=("opencl",))

GPUS = {
    # PTX for compute capability 6.1, which the driver compiles for any later GPU.
    "cuda": Gpu(
        "cuda",
        units=132,
        threads=512,
        shared_bytes=48 * KIB,
        latency=200,
        launch=2700,
        features=("cuda", "cuda_capability_61"),
    ),
    "metal": _METAL,
    "metal-emulated": replace(_METAL, is_emulated=True),
    "opencl-desktop": _DESKTOP,
    "opencl-mobile": replace(_DESKTOP, units=4, registers=64, threads=128, shared_bytes=16 * KIB),
    "opencl-cpu": replace(_DESKTOP, units=4, warp=1, lanes=8, chunk_lanes=1, registers=16 * 8, l2_bytes_per_cycle=8),
}

_SYSTEMS = {"cuda": ("linux",), "metal": ("macos", "ios"), "metal-emulated": ("linux",)}

#: The names that `netkiln targets` and error messages list.
GPU_NAMES = ("opencl", *GPUS, "arm64-ios-metal", "arm64-android-opencl")


def find_gpu_target(name: str, find_cpu: Callable[[str], Target]) -> Target | None:
    """None if `name` is no GPU target. `find_cpu` looks up the CPU that drives the device."""
    if name == "opencl":
        name, gpu = _opencl_here()
        return replace(_paired("host", name, gpu, find_cpu), name=name)
    if name in GPUS:
        return replace(_paired("arm64-macos" if name == "metal" else "host", name, GPUS[name], find_cpu), name=name)
    opencl = GPUS["opencl-mobile" if name.startswith("arm") else "opencl-desktop"]
    for suffix, gpu in {**GPUS, "opencl": opencl}.items():
        if name.endswith(f"-{suffix}"):
            return replace(_paired(name.removesuffix(f"-{suffix}"), suffix, gpu, find_cpu), name=name)
    return None


def _paired(cpu_name: str, gpu_name: str, gpu: Gpu, find_cpu: Callable[[str], Target]) -> Target:
    cpu = find_cpu(cpu_name)
    if cpu.platform.system not in (systems := _SYSTEMS.get(gpu_name, ("linux", "android", "macos"))):
        raise BuildError(f"{gpu_name} is built for {', '.join(systems)}, but not for {cpu.platform.system}")
    # The CPU does too little to need more than the code that all of its kind can run.
    return replace(cpu.levels[-1] if cpu.levels else cpu, gpu=gpu)


def _opencl_here() -> tuple[str, Gpu]:
    """The record for this machine's device, within its real limits."""
    if not (device := chosen_opencl_device()):
        return "opencl-desktop", _DESKTOP
    name = "opencl-cpu" if device.is_cpu else "opencl-desktop"
    gpu = GPUS[name]
    if device.is_cpu and device.lanes == 16:
        gpu = replace(gpu, lanes=16, registers=32 * 16)
    threads, shared_bytes = min(gpu.threads, device.threads), min(gpu.shared_bytes, device.shared_bytes)
    return name, replace(gpu, units=device.units, threads=threads, shared_bytes=shared_bytes)
