"""The build itself: workers and the kernel cache."""

import os
import subprocess
import sys

import numpy as np
from support import assert_matches, network, normal, run

import netkiln as nk
from netkiln.schedules.kernel import Kernel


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
