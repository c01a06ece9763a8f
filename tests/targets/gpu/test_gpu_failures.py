"""Whatever is wrong with the device, loading fails with the cause, and the process lives."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import missing, need_program, network, normal

import netkiln as nk
from netkiln.targets import gpu
from netkiln.targets.gpu.devices import opencl_devices

LOAD = "import sys, netkiln as nk\ntry: nk.load(sys.argv[1])\nexcept nk.RunError as error: print(error)"


def failure(build, **environment):
    """A driver reads its environment once, so each case has a process of its own."""
    command, environment = [sys.executable, "-c", LOAD, build], os.environ | {"NETKILN_DEVICE": ""} | environment
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def small(target, folder, **options):
    return nk.compile(network(lambda x: nk.dense(x, normal(64, 64)), normal(64, 64))[0], target, folder, **options)


def huge(target, folder):
    net = nk.Network("huge")
    net.output("y", nk.relu(net.input("x", (500_000_000,))))
    return nk.compile(net, target, folder)


@pytest.fixture(scope="module")
def pocl():
    devices = opencl_devices()
    if len(devices) != 1 or not devices[0].name.startswith(("pthread", "cpu")):
        missing("PoCL as the only OpenCL driver")
    return devices[0]


@pytest.fixture(scope="module")
def for_gpu(pocl, tmp_path_factory):
    return small("opencl-desktop", tmp_path_factory.mktemp("opencl"))


@pytest.fixture(scope="module")
def for_cuda(tmp_path_factory):
    return small("cuda", tmp_path_factory.mktemp("cuda"))


def test_no_driver(for_gpu, for_cuda, tmp_path):
    for name in ("libOpenCL.so.1", "libcuda.so.1"):
        (tmp_path / name).touch()
    assert "no OpenCL driver" in failure(for_gpu, LD_LIBRARY_PATH=tmp_path)
    assert "no NVIDIA driver" in failure(for_cuda, LD_LIBRARY_PATH=tmp_path)


def test_no_device(for_gpu, tmp_path):
    assert "there is no OpenCL device" in failure(for_gpu, OCL_ICD_VENDORS=tmp_path)


def test_a_cpu_is_taken_only_by_name(for_gpu, pocl):
    assert re.search(f"no OpenCL GPU.*0: {re.escape(pocl.name)}", failure(for_gpu))
    assert "NETKILN_DEVICE=7 fits no OpenCL device" in failure(for_gpu, NETKILN_DEVICE="7")
    assert failure(for_gpu, NETKILN_DEVICE=pocl.name[1:6]) == ""


def test_an_unknown_device_is_refused_when_compiling(pocl, monkeypatch, tmp_path):
    monkeypatch.setenv("NETKILN_DEVICE", "Voodoo")
    with pytest.raises(nk.BuildError, match=f"Voodoo.*{re.escape(pocl.name)}"):
        small("opencl", tmp_path)


def test_a_block_over_the_devices_limit(for_gpu):
    assert re.search(
        r"needs \d+ threads.* allows 8 ", failure(for_gpu, NETKILN_DEVICE="0", POCL_MAX_WORK_GROUP_SIZE="8")
    )


def test_a_kernel_that_the_driver_rejects(for_gpu, tmp_path):
    (library,) = Path(shutil.copytree(for_gpu, tmp_path / "damaged")).glob("*.so")
    library.write_bytes(library.read_bytes().replace(b"get_group_id(0)", b"get_group_id(z)"))
    assert re.search("rejects a kernel.*'z'", failure(library.parent, NETKILN_DEVICE="0"), re.DOTALL)


def test_a_device_without_float16(pocl, tmp_path):
    assert f"uses float16, which {pocl.name} does not have" in failure(small("opencl", tmp_path, precision="float16"))


@pytest.mark.parametrize("target", ["opencl", "metal-emulated"])
def test_out_of_device_memory(pocl, target, tmp_path):
    assert "out of device memory" in failure(huge(target, tmp_path), POCL_MEMORY_LIMIT="1")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("cuInit", 100, "could not start.*error 100"),
        ("cuDeviceGet", 101, "there is no CUDA device"),
        ("cuModuleLoadDataEx", 218, "could not load a kernel.*error 218"),
        ("cuMemAlloc_v2", 2, "out of device memory"),
        ("cuGraphInstantiateWithFlags", 801, "could not record a graph"),
        ("cuLaunchKernel", 701, "could not launch a kernel"),
    ],
)
def test_a_failing_cuda_driver(for_cuda, tmp_path, call, error, message):
    bodies = dict.fromkeys(
        re.findall(r"F\(int, (\w+)", Path(gpu.__file__).with_name("cuda.h").read_text()), "(){return 0;}"
    )
    bodies |= dict.fromkeys(("cuDeviceGetAttribute", "cuFuncGetAttribute"), "(int *limit){*limit = 1 << 16; return 0;}")
    bodies |= {"cuDeviceGetName": "(char *name){return *name = 0;}", call: f"(){{return {error};}}"}
    source = "".join(f"int {name}{body}" for name, body in bodies.items())
    subprocess.run(
        [need_program("gcc"), "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"],
        input=source,
        text=True,
        check=True,
    )
    assert re.search(message, failure(for_cuda, LD_LIBRARY_PATH=tmp_path))
