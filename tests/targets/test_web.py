"""A wasm build from JavaScript."""

import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import wasmtime
from small_network import IMAGE, expected
from support import assert_matches, models, need_program, network, normal, thorough

import netkiln as nk

#: Sends the page's report to the test's server.
SPY = """<script>
  const output = document.querySelector("output");
  new MutationObserver(() => fetch("/", { method: "POST", body: output.value })).observe(output, { childList: true });
</script>"""


def node(folder, script):
    (folder / "main.mjs").write_text(f'import {{ load }} from "./test.mjs";\nconst net = await load();\n{script}')
    return json.loads(subprocess.check_output([need_program("node"), folder / "main.mjs"]))


def test_node_runs_the_module(built):
    show = "console.log(JSON.stringify([...net.run({ x0 }).y0]))"
    logits = node(built("wasm"), f"const x0 = Float32Array.from({IMAGE.ravel().tolist()});\n{show}")
    assert_matches(np.array([logits]), expected()["y0"])


def test_data_lies_above_the_offsets_that_loads_fold(built):
    store = wasmtime.Store()
    instance = wasmtime.Instance(store, wasmtime.Module.from_file(store.engine, built("wasm") / "test.wasm"), [])
    assert instance.exports(store)["test_status_text"](store, 0) > 2**20


def test_the_wrapper_chooses_the_size_and_batch_or_says_why_not(tmp_path):
    sizes = [network(lambda x: nk.reduce_sum(x, 1), normal(1, size))[0] for size in (2, 3)]
    nk.compile(sizes, "wasm", tmp_path, max_batch=3)
    script = """
        const attempt = (x0, name) => { try { return [...net.run({ x0 }, name).y0] } catch (e) { return e.message } };
        const six = Float32Array.of(1, 2, 3, 4, 5, 6);
        const calls = [[six.slice(0, 3)], [six.slice(0, 4)], [six, "run_1x3"], [six], [six.slice(0, 5)], [[1, 2]]];
        console.log(JSON.stringify(calls.map((call) => attempt(...call))));
    """
    *sums, ambiguous, too_long, untyped = node(tmp_path, script)
    assert sums == [[6], [3, 7], [6, 15]]
    assert "run, run_1x3" in ambiguous
    assert too_long == untyped == "test takes { x0: Float32Array(2) } or { x0: Float32Array(3) }"


@thorough
def test_the_example_page_finds_the_face_in_chromium(tmp_path):
    net = nk.read(models() / "caffe_yufacedetect/yufacedetectnet-open-v1.prototxt")
    site = nk.compile(nk.with_pixels(net, "rgba", bgr=True, mean=(104, 117, 123)), "wasm", tmp_path / "site")
    (site / "index.html").write_text((Path(__file__).parents[2] / "examples/detect.html").read_text() + SPY)
    shutil.copy(models() / "inputs_photos/astronaut.png", site)
    reports = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
        flags = [
            "--headless",
            "--no-first-run",
            f"--user-data-dir={tmp_path}/profile",
            *(f"--disable-{x}" for x in quiet),
        ]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium does not start as root otherwise
        page = f"http://127.0.0.1:{server.server_port}/?photo=astronaut.png"
        with subprocess.Popen([need_program("chromium"), *flags, page], start_new_session=True) as browser:
            try:
                report = reports.get(timeout=120)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()
    assert report.startswith("1 found"), report
    corners = [float(word) for word in report.split()[-4:]]
    np.testing.assert_allclose(corners, [0.353, 0.098, 0.532, 0.344], atol=0.01)  # as OpenCV finds them
