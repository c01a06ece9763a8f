"""A build among the user's own files and the system's names."""

import subprocess

import pytest
from support import network, normal

import netkiln as nk


def tiny(name):
    return network(nk.relu, normal(9), name=name)[0]


@pytest.mark.parametrize("file", ["manifest.json", "schedule.json", "tiny.h", "libtiny.a"])
def test_a_file_that_netkiln_did_not_write_is_not_replaced(tmp_path, file):
    (tmp_path / file).write_text('{"name": "my app"}')
    with pytest.raises(nk.BuildError, match=f"{file} is not from a netkiln build"):
        nk.compile(tiny("tiny"), out=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {file: '{"name": "my app"}'}


@pytest.mark.parametrize("lost", ["manifest.json", "tiny.h"])
def test_a_build_that_lost_a_file_is_replaced(tmp_path, lost):
    (nk.compile(tiny("tiny"), out=tmp_path) / lost).unlink()
    assert (nk.compile(tiny("tiny"), out=tmp_path) / lost).exists()


@pytest.mark.parametrize("name", ["int8", "size", "features", "float", "time", "pthread", "m"])
def test_a_network_may_be_named_like_a_part_of_the_c_library(tmp_path, c_program, name):
    nk.compile(tiny(name), out=tmp_path)
    source = f"""
        #include <math.h>
        #include <pthread.h>
        #include "net_{name}.h"
        int main(int count, char **words) {{
            net_{name}_t *net;
            return net_{name}_create(&net, 1) || log(count) || !words;
        }}"""
    subprocess.run([c_program(tmp_path, source, "-I.", f"-lnet_{name}")], check=True)


def test_any_text_names_a_tensor(tmp_path):
    names = ['a"b', "*/", "é", "e", "E", "int", "\n#error", "\\", "", "$(false)", "%n", "{{7}}", "x" * 300, "x" * 301]
    net = nk.Network("names")
    for name in names:
        net.output(f"{name}'", nk.relu(net.input(name, (3,))))
    model = nk.load(nk.compile(net, out=tmp_path / 'it\'s $(false) "é";'))
    inputs = {name: abs(normal(3, seed=seed)) for seed, name in enumerate(names)}
    outputs = model.run(inputs)
    assert all((outputs[f"{name}'"] == inputs[name]).all() for name in names)
