"""The targets that netkiln builds for, by name."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import halide as hl

from netkiln.errors import BuildError
from netkiln.targets.description import KIB, Cpu, Target
from netkiln.targets.gpu.catalog import GPU_NAMES, find_gpu_target
from netkiln.targets.platforms import PLATFORMS, this_machine

_SSE41 = Cpu(16, 16, ("sse41",), l2_bytes=256 * KIB, multiply_adds=1)
_AVX2 = Cpu(32, 16, ("sse41", "avx2"))
_AVX512 = Cpu(
    64,
    32,
    ("sse41", "avx2", "avx512"),
    l2_bytes=1024 * KIB,
    l2_bytes_per_cycle=48,
    l3_bytes_per_cycle=24,
    memory_bytes_per_cycle=10,
)
#: Cortex-A76 and Neoverse N1, with the smallest caches that a Cortex-A72 or A53 board has.
_ARM64 = Cpu(
    16,
    28,  # of 32: with fewer to spare, LLVM spills sums
    ("neon",),
    l2_bytes=256 * KIB,
    l2_bytes_per_cycle=24,
    l3_bytes_per_cycle=12,
    memory_bytes_per_cycle=4,
    l3_bytes=1024 * KIB,
    prefetches=False,
)
_APPLE = replace(_ARM64, l1_bytes=128 * KIB, l2_bytes=4096 * KIB, l3_bytes=8192 * KIB, multiply_adds=4, loads=3)
#: Of 16 registers, some go to products: ARMv7 has no fused multiply-add to count on.
_ARMV7 = replace(_ARM64, registers=12, multiply_adds=0.5, loads=1, l2_bytes_per_cycle=8, memory_bytes_per_cycle=2)
#: Of x86's 16 registers, an engine keeps some for itself and a product needs one, as there is no fused multiply-add.
_WASM = Cpu(16, 12, multiply_adds=1.5, prefetches=False)

_X86_LEVELS = {
    "avx512": ("sse41-avx-avx2-f16c-fma-avx512-avx512_skylake", _AVX512),
    "avx2": ("sse41-avx-avx2-f16c-fma", _AVX2),
    "sse41": ("sse41", _SSE41),
}


class _Feature(NamedTuple):
    #: The feature that a target must already have, and what this one adds to Halide's target string.
    base: str
    halide: str
    #: Kernels with weights of these types gain from it.
    dtypes: tuple[str, ...]


#: What may follow a target's name after a plus sign.
FEATURES = {
    "dotprod": _Feature("neon", "arm_dot_prod", ("int8", "uint8")),
    "fp16": _Feature("neon", "arm_fp16", ("float16",)),
    "vnni": _Feature("avx512", "avx512_zen4", ("int8", "uint8")),
}


def _x86(name: str, system: str) -> list[Target]:
    """The target that holds every level, then each level by itself."""
    levels = [
        Target(f"{name}-{level}", f"x86-64-{system}-{flags}", PLATFORMS[f"x86_64-{system}"], cpu)
        for level, (flags, cpu) in _X86_LEVELS.items()
    ]
    return [replace(levels[0], name=name, levels=tuple(levels)), *levels[::-1]]


CPU_TARGETS = {
    target.name: target
    for target in (
        *_x86("x86-64", "linux"),
        Target("arm64-linux", "arm-64-linux", PLATFORMS["aarch64-linux"], _ARM64),
        Target("armv7-linux", "arm-32-linux", PLATFORMS["arm-linux"], _ARMV7),
        Target("arm64-android", "arm-64-android", PLATFORMS["aarch64-android"], _ARM64),
        Target("arm64-macos", "arm-64-osx", PLATFORMS["aarch64-macos"], _APPLE),
        Target("arm64-ios", "arm-64-ios", PLATFORMS["aarch64-ios"], _APPLE),
        *_x86("x86-64-windows", "windows"),
        Target("wasm", "wasm-32-wasmrt-wasm_simd128", PLATFORMS["wasm32-wasm"], _WASM),
    )
}


def find_target(name: str) -> Target:
    return find_gpu_target(name, _find_cpu_target) or _find_cpu_target(name)


def _find_cpu_target(name: str) -> Target:
    base, *features = name.split("+")
    if base != "host" and base not in CPU_TARGETS:
        raise BuildError(f"unknown target {base!r}; the targets are {', '.join(['host', *CPU_TARGETS, *GPU_NAMES])}")
    target = host() if base == "host" else CPU_TARGETS[base]
    for feature in features:
        if feature not in (offered := optional_features(target)):
            choice = f"only {', '.join(f'+{other}' for other in offered)}" if offered else "no features"
            raise BuildError(f"target {target.name} takes {choice}, not +{feature}")
        target = _with_feature(target, feature)
    return target


def optional_features(target: Target) -> list[str]:
    if target.levels or target.platform.architecture == "arm":
        return []
    have = target.cpu.features
    return [name for name, feature in FEATURES.items() if feature.base in have and name not in have]


def _with_feature(target: Target, name: str) -> Target:
    cpu = replace(target.cpu, features=(*target.cpu.features, name))
    return replace(target, name=f"{target.name}+{name}", halide=f"{target.halide}-{FEATURES[name].halide}", cpu=cpu)


def levels_for(target: Target, weight_types: Set[str]) -> list[Target]:
    """The levels that a library holds, best first. One with an optional feature is there only if it would gain."""
    levels: list[Target] = []
    for level in target.levels or [target]:
        better = level
        for name in optional_features(level) if not target.gpu else ():
            if weight_types & set(FEATURES[name].dtypes) and (target.present is None or name in target.present):
                better = _with_feature(better, name)
        levels += dict.fromkeys([better, level] if target.present is None else [better])
    return levels


def target_for(machine: str) -> Target:
    """The target that runs on every CPU of a platform."""
    for target in CPU_TARGETS.values():
        if target.machine == machine:
            return target
    raise BuildError(f"there is no target for {machine}; the targets are {', '.join(CPU_TARGETS)}")


def host() -> Target:
    """The best target that this machine runs, with its real cache sizes."""
    target, has = target_for(this_machine()), hl.get_host_target().has_feature
    if target.levels:
        avx512, avx2, sse41 = target.levels
        target = avx512 if has(hl.TargetFeature.AVX512_Skylake) else avx2 if has(hl.TargetFeature.AVX2) else sse41
    optional = {
        "vnni": hl.TargetFeature.AVX512_Zen4,
        "dotprod": hl.TargetFeature.ARMDotProd,
        "fp16": hl.TargetFeature.ARMFp16,
    }
    sizes = _cache_sizes()
    cpu = replace(target.cpu, l1_bytes=sizes.get(1, target.cpu.l1_bytes), l2_bytes=sizes.get(2, target.cpu.l2_bytes))
    return replace(target, cpu=cpu, present=tuple(name for name, flag in optional.items() if has(flag)))


def _cache_sizes() -> dict[int, int]:
    """Bytes of data cache by level, as far as Linux reports them."""
    return {
        int((cache / "level").read_text()): int((cache / "size").read_text().strip().removesuffix("K")) * KIB
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if (cache / "size").exists() and (cache / "type").read_text().strip() != "Instruction"
    }
