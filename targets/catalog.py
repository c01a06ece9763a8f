"""The targets that netkiln builds for, by name."""

import platform
from dataclasses import replace
from pathlib import Path

import halide as hl

from netkiln.errors import BuildError
from netkiln.targets.description import KIB, Cpu, Target
from netkiln.targets.gpu.catalog import GPU_NAMES, find_gpu_target

_X86_LINUX = "x86_64-linux-gnu.2.17"
_AVX2 = "x86-64-linux-sse41-avx-avx2-f16c-fma"

CPU_TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-sse41", "x86-64-linux-sse41", _X86_LINUX, Cpu(16, 16, l2_bytes=256 * KIB, multiply_adds=1)),
        Target("x86-64-avx2", _AVX2, _X86_LINUX, Cpu(32, 16)),
        Target(
            "x86-64-avx512",
            f"{_AVX2}-avx512-avx512_skylake",
            _X86_LINUX,
            Cpu(64, 32, l2_bytes=1024 * KIB, l2_bytes_per_cycle=48, l3_bytes_per_cycle=24, memory_bytes_per_cycle=10),
        ),
        Target("arm64-linux", "arm-64-linux", "aarch64-linux-gnu.2.17", Cpu(16, 32, l3_bytes=2048 * KIB)),
    )
}


def find_target(name: str) -> Target:
    return find_gpu_target(name, _find_cpu_target) or _find_cpu_target(name)


def _find_cpu_target(name: str) -> Target:
    if name == "host":
        return host()
    if name not in CPU_TARGETS:
        raise BuildError(f"unknown target {name!r}; the targets are {', '.join(['host', *CPU_TARGETS, *GPU_NAMES])}")
    return CPU_TARGETS[name]


def host() -> Target:
    """The best target that this machine runs, with its real cache sizes."""
    if platform.system() != "Linux":
        raise BuildError(f"there is no host target for {platform.system()}")
    found = hl.get_host_target()
    if found.arch == hl.TargetArch.ARM:
        name = "arm64-linux"
    elif found.has_feature(hl.TargetFeature.AVX512_Skylake):
        name = "x86-64-avx512"
    else:
        name = "x86-64-avx2" if found.has_feature(hl.TargetFeature.AVX2) else "x86-64-sse41"
    target = CPU_TARGETS[name]
    sizes = _cache_sizes()
    cpu = replace(target.cpu, l1_bytes=sizes.get(1, target.cpu.l1_bytes), l2_bytes=sizes.get(2, target.cpu.l2_bytes))
    return replace(target, cpu=cpu)


def _cache_sizes() -> dict[int, int]:
    """Bytes of data cache by level, as far as Linux reports them."""
    return {
        int((cache / "level").read_text()): int((cache / "size").read_text().strip().removesuffix("K")) * KIB
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (cache / "size").exists() and (cache / "type").read_text().strip() != "Instruction"
    }
