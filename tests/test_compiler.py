"""The build itself: workers and the kernel cache."""

import os
import subprocess
import sys

import numpy as np
import pytest
import reference
from small_network import assert_right, small_network
from support import assert_matches, network, normal, run

import netkiln as nk
from netkiln import cache
from netkiln.schedules import assembly, plan
from netkiln.schedules.kernel import Kernel, ObjectCode
from netkiln.targets import library


def test_a_plain_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import netkiln as nk\n"
        "print('ran')\n"
        "net = nk.Network('many')\n"
        "for size in range(1, 9):\n"
        "    net.output(f'y{size}', nk.relu(net.input(f'x{size}', (size,))))\n"
        "nk.compile(net)\n"
    )
    environment = os.environ | {"NETKILN_CACHE": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("ran\n", "")
    built = {path.name for path in (tmp_path / "build/many").iterdir()}
    assert built >= {"libmany.so", "libmany.a", "many.h", "manifest.json", "schedule.json"}


def test_new_weights_compile_nothing_and_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE", str(tmp_path))
    compiled, compile_kernel = [], Kernel.compile
    monkeypatch.setattr(Kernel, "compile", lambda *arguments: compiled.append(1) or compile_kernel(*arguments))
    x = normal(1, 9)

    def builds(seed):
        weights = normal(5, 9, seed=seed)
        assert_matches(run(*network(lambda x: nk.dense(x, weights), x))["y0"], x @ np.float64(weights).T)
        return len(compiled)

    assert (builds(1), builds(2)) == (1, 1)
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-20])
    assert builds(3) == 2


def test_the_cache_drops_the_kernels_longest_unused(tmp_path, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE", str(tmp_path))
    monkeypatch.setenv("NETKILN_CACHE_MB", "1")
    keys = [digit * 32 for digit in "012"]
    for age, key in enumerate(keys):
        cache.store(key, ObjectCode(bytes(400_000), 0))
        os.utime(cache.cache_folder() / key, (age, age))
    (notes := cache.cache_folder() / "notes.txt").write_text("mine")
    cache.fetch(keys[0])
    run(*network(nk.relu, normal(9)))
    assert [cache.fetch(key) is not None for key in keys] == [True, False, True]
    assert cache.trim(0) == 0 and list(cache.cache_folder().iterdir()) == [notes]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, nk.BuildError])
def test_a_build_that_stops_leaves_the_last_one_whole(tmp_path, monkeypatch, failure):
    def stop(*_):
        raise failure

    before = {path: path.read_bytes() for path in nk.compile(small_network(), out=tmp_path).iterdir()}
    monkeypatch.setattr(library, "link", stop)
    with pytest.raises(failure):
        nk.compile(network(nk.relu, normal(9))[0], out=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert_right(nk.load(tmp_path))


@pytest.mark.parametrize("target", ["host", "arm64-macos", "wasm", "cuda", "metal", "opencl-desktop"])
def test_the_same_network_gives_the_same_bytes(tmp_path, monkeypatch, target):
    folders = []
    for name in ("first", "second"):
        monkeypatch.setenv("NETKILN_CACHE", str(tmp_path / name))
        folder = nk.compile(small_network(), target, tmp_path / name / "build")
        folders.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert folders[0] == folders[1]


def test_winograd_gives_way_where_its_weights_would_not_fit(tmp_path, monkeypatch):
    image, weights = normal(1, 64, 24, 24), normal(64, 64, 3, 3)
    net, _ = network(lambda x: nk.conv(x, weights), image)
    assert nk.load(nk.compile(net, out=tmp_path)).manifest.weight_bytes > 1.3 * weights.nbytes
    monkeypatch.setattr(plan, "MAX_PACKED_BYTES", 1.2 * weights.nbytes)
    assert_matches((model := nk.load(nk.compile(net, out=tmp_path)))(image), reference.conv(image, weights))
    assert model.manifest.weight_bytes < 1.2 * weights.nbytes
    monkeypatch.setattr(assembly, "MAX_PACKED_BYTES", weights.nbytes / 2)
    with pytest.raises(nk.BuildError, match="over the limit"):
        nk.compile(net, out=tmp_path)


@pytest.mark.parametrize("victim", ["library.link", "cache.store"])
def test_a_killed_build_leaves_the_last_one_whole_and_no_process(tmp_path, victim):
    folder = nk.compile(small_network(), out=tmp_path / "build")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    script = f"""
import os, netkiln as nk
from netkiln import cache
from netkiln.targets import library
{victim} = lambda *_: os.kill(os.getpid(), 9)
net = nk.Network("test")
for size in range(1, 9):
    net.output(f"y{{size}}", nk.relu(net.input(f"x{{size}}", (size,))))
nk.compile(net, out="build")
"""
    environment = os.environ | {"NETKILN_CACHE": str(tmp_path)}
    # This returns only once every process that inherited the pipes has ended.
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, timeout=60
    )
    assert result.returncode == -9
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before
