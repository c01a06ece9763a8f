"""This machine's OpenCL devices, numbered as a built library numbers them."""

import ctypes
import os
import sys
from typing import Any, NamedTuple

from netkiln.errors import BuildError

#: Chooses a device by its number, or by a part of its name, both when compiling and when running.
DEVICE_VARIABLE = "NETKILN_DEVICE"

_LIBRARY = "/System/Library/Frameworks/OpenCL.framework/OpenCL" if sys.platform == "darwin" else "libOpenCL.so.1"
_MOST, _ALL_TYPES, _CPU_TYPE = 16, 0xFFFFFFFF, 2
_TYPE, _UNITS, _THREADS, _SHARED_BYTES, _NAME, _FLOAT_LANES = 0x1000, 0x1002, 0x1004, 0x1023, 0x102B, 0x1038


class Device(NamedTuple):
    name: str
    is_cpu: bool
    units: int
    lanes: int
    threads: int
    shared_bytes: int


def opencl_devices() -> list[Device]:
    """Every device of every installed driver. The list is empty if there is no driver."""
    try:
        opencl = ctypes.CDLL(_LIBRARY)
    except OSError:
        return []

    def listed(function: Any, *arguments: Any) -> list[ctypes.c_void_p]:
        handles, count = (ctypes.c_void_p * _MOST)(), ctypes.c_uint()
        failed = function(*arguments, _MOST, handles, ctypes.byref(count))
        return [] if failed else list(map(ctypes.c_void_p, handles[: count.value]))

    def describe(device: ctypes.c_void_p) -> Device:
        def fact(key: int) -> bytes:
            answer = ctypes.create_string_buffer(1024)
            opencl.clGetDeviceInfo(device, key, ctypes.c_size_t(len(answer)), answer, None)
            return answer.raw

        keys = (_TYPE, _UNITS, _FLOAT_LANES, _THREADS, _SHARED_BYTES)
        kind, *numbers = (int.from_bytes(fact(key)[:8], "little") for key in keys)
        return Device(fact(_NAME).partition(b"\0")[0].decode(errors="replace"), bool(kind & _CPU_TYPE), *numbers)

    everything = ctypes.c_uint64(_ALL_TYPES)
    platforms = listed(opencl.clGetPlatformIDs)
    return [describe(device) for each in platforms for device in listed(opencl.clGetDeviceIDs, each, everything)]


def chosen_opencl_device() -> Device | None:
    """The device that the environment names, or else the first GPU, or else the first of any kind."""
    devices, wanted = opencl_devices(), os.environ.get(DEVICE_VARIABLE)
    if not wanted:
        return min(devices, key=lambda device: device.is_cpu, default=None)
    for number, device in enumerate(devices):
        if wanted == str(number) if wanted.isdigit() else wanted in device.name:
            return device
    known = "; ".join(f"{number}: {device.name}" for number, device in enumerate(devices)) or "none"
    raise BuildError(f"{DEVICE_VARIABLE}={wanted} fits no OpenCL device. The devices are: {known}")
