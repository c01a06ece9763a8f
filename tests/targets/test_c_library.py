"""Builds as C programs use them."""

import gzip
import re
import subprocess

import numpy as np
import pytest
from allocations import COUNT_ALLOCATIONS, WRAP_ALLOCATORS
from support import models, need_program, network, normal

import netkiln as nk

COUNT_DIGITS = """
#include <stdio.h>
#include "digits.h"

int main(void) {
    float image[DIGITS_IMAGE_COUNT], scores[DIGITS_SCORES_COUNT];
    digits_t *net;
    if (digits_create(&net, 2)) return 1;
    while (fread(image, sizeof image, 1, stdin)) {
        int best = 0;
        if (digits_run(net, image, scores)) return 1;
        for (int i = 1; i < DIGITS_SCORES_COUNT; i++) best = scores[i] > scores[best] ? i : best;
        putchar(best);
    }
    digits_destroy(net);
    return 0;
}
"""


def digits(count):
    def read(name, header):
        return np.frombuffer(gzip.decompress((models() / "inputs_mnist" / name).read_bytes()), "uint8", offset=header)

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 1, 28, 28)
    return images[:count] / np.float32(255), read("t10k-labels-idx1-ubyte.gz", 8)[:count]


def keras_layers(x):
    files = nk.RawWeights(models() / "mps_mnist_keras")
    x = nk.conv(x, *files.conv("conv1", (32, 1, 3, 3)), activation="relu")
    x = nk.max_pool(nk.conv(x, *files.conv("conv2", (32, 32, 3, 3)), activation="relu"), 2)
    x = nk.dense(x, *files.dense("fc1", 128, x.shape[1:]), activation="relu")
    return nk.dense(x, *files.dense("fc2", 10, 128))


def single_layer(x):
    return nk.dense(x, *nk.RawWeights(models() / "mps_mnist_single").dense("NN", 10, 784))


@pytest.mark.parametrize(("layers", "count", "right"), [(keras_layers, 1000, 988), (single_layer, 10000, 9176)])
def test_mnist_from_python_and_c(tmp_path, c_program, layers, count, right):
    images, labels = digits(count)
    net = nk.Network("digits")
    net.output("scores", nk.softmax(layers(net.input("image", (1, 1, 28, 28)))))
    model = nk.load(nk.compile(net, out=tmp_path))
    assert sum(model(image).argmax() == label for image, label in zip(images, labels, strict=True)) == right
    for library in ("-ldigits", "libdigits.a"):
        answers = subprocess.check_output([c_program(tmp_path, COUNT_DIGITS, library)], input=images.tobytes())
        assert (np.frombuffer(answers, "uint8") == labels).sum() == right


def test_a_run_allocates_nothing(tmp_path, c_program):
    weights = normal(64, 64, 3, 3)
    net, _ = network(lambda x: nk.softmax(nk.flatten(nk.conv(nk.max_pool(x, 1), weights))), normal(1, 64, 30, 30))
    assert nk.load(nk.compile(net, out=tmp_path)).manifest.scratch_bytes > 0
    source = f"""
        #include "test.h"
        static float in[TEST_X0_COUNT], out[TEST_Y0_COUNT];
        {COUNT_ALLOCATIONS}
        int main(void) {{
            test_t *net;
            if (test_create(&net, 2) || !calls) return 1;
            calls = 0;
            return test_run(net, in, out) || calls || !test_run(net, in, 0);
        }}
    """
    assert subprocess.run([c_program(tmp_path, source, "libtest.a", *WRAP_ALLOCATORS)]).returncode == 0


def test_awkward_names_and_two_models_in_one_program(tmp_path, c_program):
    for name, factor in (("2 módels */", 2), ("halide", 3)):
        net = nk.Network(name)
        a, b = net.input("a/b", (3,)), net.input('a"b', (3,))
        net.output("int", a * factor + b)
        nk.compile(net, out=tmp_path)
    source = """
        #include "net_2_models.h"
        #include "net_halide.h"
        int main(void) {
            float a[3] = {1, 1, 1}, b[3] = {10, 10, 10}, x[3], y[3];
            net_2_models_t *first;
            net_halide_t *second;
            if (net_2_models_create(&first, 0) || net_halide_create(&second, 1)) return 1;
            return net_2_models_run(first, a, b, x) || net_halide_run(second, a, b, y) || x[2] != 12 || y[2] != 13;
        }
    """
    assert subprocess.run([c_program(tmp_path, source, "libnet_2_models.a", "libnet_halide.a")]).returncode == 0


def test_the_library_exports_only_its_own_names_and_needs_only_the_c_library(tmp_path):
    nk.compile(network(nk.relu, normal(9))[0], out=tmp_path)
    library = tmp_path / "libtest.so"
    exported = subprocess.check_output([need_program("nm"), "-D", "--defined-only", "-j", library], text=True).split()
    assert "test_run" in exported
    assert all(name.startswith("test_") for name in exported)
    needed = re.findall(r"NEEDED.*\[lib(\w+)", subprocess.check_output(["readelf", "-d", library], text=True))
    assert set(needed) <= {"c", "m", "pthread"}
