"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import assert_matches, models, need_program, network, normal, run

import netkiln as nk
from netkiln.dsl.training import rules

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_examples(page, **names):
    exec("\n".join(blocks(page, "python")), names := {"nk": nk, "np": np, "Path": Path, **names})
    return names


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def link(folder):
    for path in (models() / folder).glob("*.*"):
        if not Path(path.name).exists():
            Path(path.name).symlink_to(path)


def write_onnx(path, nodes):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[1, 8, 9, 9] x) => (float[1, 8, 9, 9] y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 8, 1, 1), "w"))
    onnx.save(model, path)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/networks.md", "docs/schedules.md"])
def test_examples_run(page):
    names = run_examples(page)
    assert list(Path().glob("build/*/manifest.json"))
    for schedule in blocks(page, "json"):
        Path("mine.json").write_text(schedule)
        nk.compile(names["net"], schedule="mine.json")


def test_importing():
    link("ncnn_ultraface_rfb"), link("ncnn_squeezenet")
    write_onnx("model.onnx", "y = Swish<alpha = 2.0>(x)")
    x = normal(1, 8, 9, 9)
    assert_matches(run(run_examples("docs/importing.md")["net"], {"x": x})["y"], x / (1 + np.exp(-2 * x)))


def test_detection():
    link("onnx_ultraface_rfb")
    net = run_examples("docs/detection.md")["net"]
    photo = nk.read_photo(models() / "inputs_photos/astronaut.png", (1, 3, 240, 320), mean=127, scale=1 / 128)
    assert run(net, {"input": photo})["faces"][0, :2, 0].tolist() == [1, -1]


def test_quantisation():
    write_onnx("resnet18.onnx", "a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  d = Relu(c)  y = Conv(d, w)")
    given = {"int8_weights": np.ones((4, 8, 3, 3), "int8"), "scales": np.full(4, 0.1, "float32"), "bias": normal(4)}
    names = run_examples("docs/quantisation.md", samples=list(normal(4, 1, 8, 9, 9)), net=nk.Network("q"), **given)
    assert sum(layer.is_int8 for layer in names["small"].errors) == 1
    assert run(names["net"], {"image": np.zeros((1, 8, 32, 32), "int8")})["features"].dtype == np.int8


def test_training(monkeypatch):
    monkeypatch.setattr(rules, "_RULES", dict(rules._RULES))  # the page declares a gradient
    net, inputs = network(lambda x: nk.dense(x, np.zeros((5, 7), "float32")), normal(3, 7))
    names = run_examples("docs/training.md", net=net, images=inputs["x0"], labels=[0, 4, 2])
    assert names["loss"] == pytest.approx(np.log(5)) and Path("checkpoint.safetensors").exists()


def test_benchmarking():
    net, _ = network(lambda x: nk.conv(x, normal(8, 8, 1, 1), name="conv1"), normal(1, 8, 9, 9))
    bench = partial(nk.bench, seconds=0.05)
    quick = SimpleNamespace(bench=bench, html_report=nk.html_report)
    names = run_examples("docs/benchmarking.md", nk=quick, net=net, my_directives=lambda output, *_: None)
    assert names["result"]["mine"].median and "conv1" in Path("report.html").read_text()


def test_embedding_with_cmake():
    run_examples("README.md")
    include, body = blocks("docs/embedding.md", "c")[0].split("\n", 1)
    Path("app.c").write_text(f"#include <stdio.h>\n{include}\nint main(void) {{ {body} return status; }}")
    project = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app app.c)\n"
    Path("CMakeLists.txt").write_text(project + blocks("docs/embedding.md", "cmake")[0])
    for command in (["-B", "out"], ["--build", "out"]):
        subprocess.run([need_program("cmake"), *command], check=True)
    assert subprocess.run(["out/app"]).returncode == 0


def test_every_public_name_is_documented():
    public = {name: getattr(nk, name) for name in dir(nk) if not name.startswith("_")}
    public = {name: value for name, value in public.items() if getattr(value, "__module__", "").startswith("netkiln")}
    assert [name for name, value in public.items() if not value.__doc__] == []
    page = (ROOT / "docs/api.md").read_text()
    for name, value in public.items():
        assert re.search(rf"`{name}\b", page) or re.search(r"\.(layers|detection)\.", value.__module__), name
    for name, arguments in re.findall(r"`(\w+)\(([\w, ]+)\)`", page):
        if name in public and not hasattr(nk.Model, name):
            assert set(arguments.split(", ")) <= inspect.signature(public[name]).parameters.keys(), name


def test_the_listed_layers_exist():
    table = (ROOT / "docs/networks.md").read_text().split("| family | functions |")[1].split("\n\n")[0]
    assert [name for name in re.findall(r"`(\w+)`", table) if not hasattr(nk, name)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
