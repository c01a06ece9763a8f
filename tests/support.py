"""Helpers shared by the tests."""

import ctypes
import mmap
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import netkiln as nk

#: Too slow for every change, or in need of a large tool. `make thorough` runs these.
thorough = pytest.mark.skipif(not os.environ.get("NETKILN_TEST_THOROUGH"), reason="`make thorough` runs it")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def run(net, inputs, threads=2, **options):
    """Compiles `net` and runs it once: for the host, unless NETKILN_TEST_TARGET and NETKILN_TEST_ON say otherwise."""
    on = None if "target" in options else os.environ.get("NETKILN_TEST_ON") or None
    options = {"target": os.environ.get("NETKILN_TEST_TARGET") or "host", **options}
    with tempfile.TemporaryDirectory() as folder:
        return nk.load(nk.compile(net, out=folder, **options), threads=threads, on=on).run(inputs)


def assert_matches(actual, expected, label=""):
    """The project's measure of right: within 1e-4 of the largest magnitude, or 1e-6 for outputs all below 0.01."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape, label
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=max(1e-4 * largest, 1e-6), err_msg=label)


def network(function, *arrays, name="test"):
    """A network that applies `function` to one input per array. A list or tuple of results gives several outputs."""
    net = nk.Network(name)
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    results = function(*(net.input(key, array.shape, array.dtype) for key, array in inputs.items()))
    for i, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        net.output(f"y{i}", result)
    return net, inputs


def check(function, reference, *arrays, **options):
    """Compiles `function` of the arrays, and compares it with `reference` of them in float64.

    Linking is most of the cost of a small build, so return several results from one function where that reads well.
    """
    outputs = run(*network(function, *arrays), **options)
    expected = reference(*(array.astype("float64") if array.dtype.kind == "f" else array for array in arrays))
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert_matches(actual, wanted, name)


def missing(what):
    """Skips a test for want of a tool. CI has them all, so there it fails instead."""
    (pytest.fail if os.environ.get("NETKILN_TEST_STRICT") else pytest.skip)(f"needs {what}")


def need_program(name):
    return shutil.which(name) or missing(f"the program {name}")


def models():
    """The folder of real models."""
    folder = os.environ.get("NETKILN_TEST_MODELS")
    return Path(folder) if folder else pytest.skip("needs real models: set NETKILN_TEST_MODELS to their folder")


def between_guard_pages(array, at_end=True):
    """A copy that ends, or starts, at a page which faults when touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), "uint8")
    for guard in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
    start = page + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
