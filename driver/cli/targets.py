"""`netkiln targets` and `netkiln cache`."""

from typing import Annotated

from typer import Option

from netkiln import units
from netkiln.cli.printing import print_table


def targets() -> None:
    """Lists the targets, and how a build for each runs here."""
    from netkiln.targets import catalog
    from netkiln.targets.gpu.catalog import GPU_NAMES
    from netkiln.targets.gpu.devices import DEVICE_VARIABLE, opencl_devices
    from netkiln.targets.runners.places import how_it_runs

    host, rows = catalog.host(), []
    for name in ("host", *catalog.CPU_TARGETS, *GPU_NAMES):
        target = catalog.find_target(name)
        features = "" if target.gpu else " ".join(f"+{feature}" for feature in catalog.optional_features(target))
        oldest = target.levels[-1] if target.levels else target
        runs = how_it_runs(target.machine)
        if target.machine == host.machine and not set(oldest.cpu.features) <= set(host.cpu.features):
            runs = "not on this CPU; use --on ssh://HOST"
        elif target.gpu and target.machine == host.machine:
            runs = "emulated, on the CPU" if target.gpu.is_emulated else "natively, given a device and its driver"
        library = target.platform.library.format("NAME") or "libNAME.a"
        rows.append([f"host ({host.name})" if name == "host" else name, features, library, runs])
    print_table("Every target builds here, with nothing more to install", ["target", "takes", "makes", "runs"], rows)
    if devices := opencl_devices():
        listed = ([number, device.name, "CPU" if device.is_cpu else "GPU"] for number, device in enumerate(devices))
        print_table(f"OpenCL devices, for {DEVICE_VARIABLE}", [">number", "name", "kind"], listed)


def cache(clear: Annotated[bool, Option("--clear", help="Deletes the kernels, and tuning's times.")] = False) -> None:
    """Says where compiled kernels are kept, and how much they take."""
    from netkiln import cache as kernels

    size, limit = units.count(kernels.trim(0 if clear else None), "B"), units.count(kernels.limit_bytes(), "B")
    print(f"{kernels.cache_folder()} holds {size} of kernels, of at most {limit}")
