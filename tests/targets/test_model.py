"""Loading and calling a build from Python."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from support import assert_matches, between_guard_pages, network, normal

import netkiln as nk

IMAGE, WEIGHTS = normal(1, 8, 40, 40), normal(32, 8, 3, 3)
EXPECTED = reference.max_pool(np.maximum(reference.conv(IMAGE, WEIGHTS, pads=1), 0), (2, 2), 2)


def layers(x):
    return nk.max_pool(nk.relu(nk.conv(x, WEIGHTS, padding=1, name="conv"), name="relu"), 2, name="pool")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return nk.compile(network(layers, IMAGE)[0], out=tmp_path_factory.mktemp("a büild"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": IMAGE}, r"\['x0'\], not \['x'\]"),
        ({"x0": IMAGE, "more": IMAGE}, "more"),
        (IMAGE, "dict"),
        ({"x0": IMAGE[0]}, r"\(1, 8, 40, 40\), not float32 \(8, 40, 40\)"),
        ({"x0": IMAGE.astype("float64")}, "float32.*not float64"),
        ({"x0": IMAGE.astype(">f4")}, "not >f4"),
    ],
)
def test_wrong_inputs_are_refused(folder, inputs, message):
    with pytest.raises(nk.RunError, match=message):
        nk.load(folder).run(inputs)


def test_any_array_layout_is_accepted(folder):
    model = nk.load(folder)
    unaligned = np.frombuffer(b"\0" + IMAGE.tobytes(), "float32", offset=1).reshape(IMAGE.shape)
    read_only = np.frombuffer(IMAGE.tobytes(), "float32").reshape(IMAGE.shape)
    for array in (np.asfortranarray(IMAGE), np.repeat(IMAGE, 2, axis=3)[..., ::2], unaligned, read_only):
        assert_matches(model(array), EXPECTED)


def test_a_large_output_is_never_written_again_while_anything_refers_to_it(tmp_path):
    ones = np.ones(1 << 19, "float32")
    model = nk.load(nk.compile(network(lambda x: x + 1, ones)[0], out=tmp_path))
    whole, part, memory = model(ones), model(ones * 2)[5::7], memoryview(model(ones * 3))
    addresses = {model(ones * 9).ctypes.data for _ in range(5)}
    assert (set(whole), set(part), set(np.asarray(memory))) == ({2}, {3}, {4})
    assert len(addresses) == 1 and whole.flags.writeable


def test_nan_does_not_affect_a_later_call(folder):
    model = nk.load(folder)
    first = model(IMAGE)
    model(np.full_like(IMAGE, np.nan))
    np.testing.assert_array_equal(model(IMAGE), first)


def test_threads_may_share_a_model_or_have_their_own(folder):
    shared = nk.load(folder, threads=3)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda i: (shared if i % 2 else nk.load(folder, threads=2))(IMAGE * i), range(1, 60))
    for i, result in enumerate(results, 1):
        assert_matches(result, EXPECTED * i)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_run_the_model(folder):
    model = nk.load(folder, threads=2)
    expected = model(IMAGE)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(model(IMAGE), expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_loading_needs_only_numpy(folder):
    code = (
        "import sys, netkiln; netkiln.load(sys.argv[1]); print({'halide', 'networkx', 'onnx', 'rich'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).strip() == "set()"


def test_rebuilding_a_loaded_folder_leaves_the_old_model_and_gives_the_new(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    one = np.ones(4, "float32")
    models = [nk.load(nk.compile(network(lambda x, k=k: x * k, one)[0], out=tmp_path)) for k in (2, 3, 4)]
    assert [model(one)[0] for model in models] == [2, 3, 4]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_damaged_builds_are_refused(folder, tmp_path):
    with pytest.raises(nk.BuildError, match="not a netkiln build"):
        nk.load(tmp_path)
    shutil.copy(folder / "manifest.json", tmp_path)
    with pytest.raises(nk.BuildError, match="cannot load"):
        nk.load(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(nk.BuildError, match="format version 99"):
        nk.load(tmp_path)


def test_keep_makes_every_layer_readable(folder, tmp_path):
    model = nk.load(nk.compile(network(layers, IMAGE)[0], out=tmp_path, memory="keep"))
    with pytest.raises(nk.RunError, match="run the model"):
        model.tensor("conv")
    assert_matches(model(IMAGE), EXPECTED)
    sums = reference.conv(IMAGE, WEIGHTS, pads=1)
    assert_matches(model.tensor("conv"), sums)
    assert_matches(model.tensor("pool"), EXPECTED)
    summary = model.statistics()
    assert summary["conv"].mean == pytest.approx(sums.mean(), abs=1e-4)
    assert (summary["relu"].minimum, summary["relu"].non_finite) == (0, 0)
    assert summary["relu"].zeros == pytest.approx((sums <= 0).sum(), abs=2)
    with pytest.raises(nk.RunError, match="keep"):
        nk.load(folder).tensor("conv")


def test_no_kernel_reads_past_the_callers_buffers(tmp_path):
    taps, mix = normal(5, 1, 3, 3), normal(5, 5, 1, 1)
    images = [normal(1, 3, width, 5) for width in (1, 2, 7, 16, 17)]

    def heads(module, conv, depthwise):
        def function(*inputs):
            planes = [module.transpose(x, (0, 3, 1, 2)) for x in inputs]
            return [*map(depthwise, planes), *(conv(x, mix) + x for x in planes[2:])]

        return function

    net, inputs = network(heads(nk, nk.conv, lambda x: nk.depthwise_conv(x, taps, stride=2, padding=1)), *images)
    outputs = nk.load(nk.compile(net, out=tmp_path)).run({name: between_guard_pages(x) for name, x in inputs.items()})
    expected = heads(np, reference.conv, lambda x: reference.conv(x, taps, stride=2, pads=1, groups=5))(*images)
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert_matches(actual, wanted)
