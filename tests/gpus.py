"""The GPU targets that tests can run here, and what they need."""

import os

import pytest
from support import missing

from netkiln.targets.gpu.devices import opencl_devices

#: `opencl` has the schedules for this machine's device. The other two have those of real GPUs, whatever runs them.
TARGETS = os.environ.get("NETKILN_TEST_GPUS", "opencl opencl-desktop metal-emulated").split()
IS_FULL = bool(os.environ.get("NETKILN_TEST_FULL_SIZE"))


def need(target, monkeypatch):
    """Lets a build for a GPU take the first OpenCL device, even if that is a CPU."""
    if target.startswith("opencl"):
        opencl_devices() or missing("an OpenCL driver")
        monkeypatch.setenv("NETKILN_DEVICE", os.environ.get("NETKILN_DEVICE", "0"))
    return target


@pytest.fixture(params=TARGETS)
def gpu(request, monkeypatch):
    return need(request.param, monkeypatch)


def only_at_full_size(is_slow):
    if is_slow and not IS_FULL:
        pytest.skip("slow: set NETKILN_TEST_FULL_SIZE")
