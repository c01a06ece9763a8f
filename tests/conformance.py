"""ONNX's own node and PyTorch test cases, through real builds. Each must pass, or be refused with a NetkilnError.

python tests/conformance.py [REGEX [TARGET]]      runs them all, or those whose names match
"""

import inspect
import re
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from support import run

import netkiln as nk
from netkiln.dsl.importers.onnx import OPERATORS
from netkiln.dsl.types import Array

DATA = Path(onnx.__file__).parent / "backend/test/data"
CASES = {
    f"{suite}/{folder.name}": folder
    for suite in ("node", "pytorch-converted", "pytorch-operator")
    for folder in sorted((DATA / suite).iterdir())
}
#: Linking costs more than a small kernel does, so this many cases share a build.
BATCH = 40


class Case(NamedTuple):
    name: str
    net: nk.Network
    inputs: dict
    expected: dict


def shape_like_names(graph):
    """The names behind the operands that translations need at compile time."""
    names = set()
    for node in reversed(graph.node):
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        parameters = inspect.signature(OPERATORS.get(node.op_type, lambda: None)).parameters.values()
        names.update(n for n, p in zip(node.input, parameters, strict=False) if p.annotation in (Array, Array | None))
    return names


def read_case(name):
    model = onnx.load(CASES[name] / "model.onnx")
    graph, weights = model.graph, {tensor.name for tensor in model.graph.initializer}

    def stored(kind, ports):
        paths = (CASES[name] / f"test_data_set_0/{kind}_{i}.pb" for i in range(len(ports)))
        pairs = zip(ports, paths, strict=True)
        return {port.name: onnx.load_tensor(path) for port, path in pairs if port.type.HasField("tensor_type")}

    shape_like = shape_like_names(graph)
    inputs = stored("input", [port for port in graph.input if port.name not in weights])
    for key in [key for key, tensor in inputs.items() if key in shape_like or 0 in tensor.dims]:
        inputs[key].name = key
        graph.initializer.append(inputs.pop(key))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "case.onnx"))
        net = nk.read(path, {key: tuple(tensor.dims) for key, tensor in inputs.items()})
    arrays = (
        {key: onnx.numpy_helper.to_array(t) for key, t in group.items()}
        for group in (inputs, stored("output", graph.output))
    )
    return Case(name, net, *arrays)


def run_together(cases, target):
    """Builds the cases side by side in one network, and returns all their outputs as CASE:OUTPUT."""
    net, inputs = nk.Network("conformance"), {}
    for case in cases:
        twins = {}
        for key, tensor in case.net.inputs.items():
            twins[tensor] = net.input(f"{case.name}:{key}:in", tensor.shape, tensor.dtype)
            inputs[f"{case.name}:{key}:in"] = case.inputs[key]
        for tensor in case.net.tensors():
            if tensor not in twins:
                sources = (twins[source] for source in tensor.inputs)
                twins[tensor] = net.apply(tensor.layer, *sources) if tensor.layer else net.constant(tensor.value)
        for key, tensor in case.net.outputs.items():
            net.output(f"{case.name}:{key}", twins[tensor])
    return run(net, inputs, target=target)


def compare(case, outputs):
    for key, expected in case.expected.items():
        actual = outputs[f"{case.name}:{key}"]
        if "nonmaxsuppression" in case.name:
            actual = actual[(actual != -1).any(axis=1)]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7, strict=True)  # ONNX's own tolerance
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def verdicts(names, target="host"):
    """Yields each name with "passed", "refused", "wrong" or "crashed", and the reason."""
    batch = []
    for name in names:
        try:
            batch.append(read_case(name))
        except nk.NetkilnError as error:
            yield name, "refused", str(error)
        except Exception:
            yield name, "crashed", traceback.format_exc()
        if len(batch) == BATCH:
            yield from judge(batch, target)
            batch = []
    yield from judge(batch, target) if batch else ()


def judge(cases, target):
    try:
        outputs = run_together(cases, target)
    except Exception:  # what was read must build, so even a NetkilnError is a fault here
        if len(cases) == 1:
            yield cases[0].name, "crashed", traceback.format_exc()
        else:
            yield from judge(cases[: len(cases) // 2], target)
            yield from judge(cases[len(cases) // 2 :], target)
        return
    for case in cases:
        try:
            compare(case, outputs)
            yield case.name, "passed", ""
        except AssertionError as error:
            yield case.name, "wrong", str(error)


def main(pattern="", target="host"):
    counts = Counter()
    for name, verdict, reason in verdicts([name for name in CASES if re.search(pattern, name)], target):
        counts[verdict] += 1
        print(verdict, name, " ".join(reason.split())[-500:], flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "refused", "wrong", "crashed")))
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
