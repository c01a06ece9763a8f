"""ncnn's int8: no zero points, levels from -127 to 127, scales that multiply, and halves rounded away from zero."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import blamed, check_file, require
from netkiln.dsl.importers.graph import Graph, Node
from netkiln.dsl.layers.quantize import Levels, Quantize
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array

_LEVELS = Levels(np.dtype("int8"), 0, -127, 127)
#: The int8_scale_term that ncnn2int8 gives each layer that a calibration table covers.
_TERMS = {"Convolution": 2, "ConvolutionDepthWise": 1, "InnerProduct": 2}


def weight_scale_count(term: int, outputs: int, groups: int | None) -> int:
    """`groups` is None for all but ConvolutionDepthWise."""
    require(groups is None or term in (1, 2, 101, 102), f"int8_scale_term {term} is not 1, 2, 101 or 102")
    return outputs if groups is None else groups if term % 100 == 1 else 1


@dataclass(frozen=True)
class Scales:
    """The float32 values that follow an int8 layer's weights."""

    bias: Array | None
    weights: Array
    input: Array
    output: Array

    @staticmethod
    def of(values: Array, term: int, has_bias: bool, outputs: int, groups: int | None) -> "Scales":
        ends = np.cumsum([outputs * has_bias, weight_scale_count(term, outputs, groups)]).tolist()
        bias, weights, inputs, output = np.split(values, [*ends, len(values) - (term > 100)])
        for scale in (*inputs, *output):
            require(0 < scale < np.inf, f"an int8 scale must be positive and finite, not {scale}")
        require((weights >= 0).all(), "an int8 scale of its weights is negative, or not a number")
        return Scales(bias if has_bias else None, np.repeat(weights, outputs // len(weights)), inputs, output)

    def quantized(self, x: Tensor) -> Tensor:
        """The input as integers, which it already is after a layer with an output scale."""
        return x if x.dtype == np.int8 else _rounded(x, self._per_channel(x))

    def dequantized(self, x: Tensor, weights: Array) -> tuple[Tensor, Tensor]:
        """Float weights are rounded here. A channel of zeros has a scale of 0 or infinity, and gives only its bias."""
        scales = np.nan_to_num(self.weights, posinf=0).reshape(-1, *[1] * (weights.ndim - 1))
        if weights.dtype != np.int8:
            steps = (weights * scales).astype(np.float64)
            weights = np.clip(np.trunc(steps + np.copysign(0.5, steps)), -127, 127).astype(np.int8)
        inverses = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        real = nk.dequantize_linear(x.network.constant(weights), inverses, axis=0)
        return nk.dequantize_linear(x, 1 / self._per_channel(x)), real

    def requantized(self, y: Tensor) -> Tensor:
        return _rounded(y, self.output.reshape(())) if self.output.size else y

    def _per_channel(self, x: Tensor) -> Array:
        if np.ptp(self.input) == 0:
            return self.input[:1].reshape(())
        return np.repeat(self.input, x.shape[1] // len(self.input)).reshape(1, -1, *[1] * (x.rank - 2))


def _rounded(x: Tensor, scale: Array) -> Tensor:
    return Quantize.to(_LEVELS, "away", is_inverse=True)(x, x.network.constant(scale))


def with_table(graph: Graph, path: Path) -> Graph:
    """Makes the layers that a table from ncnn2table names compute in int8, as ncnn2int8 would."""
    table, constants = _read_table(path), dict(graph.constants)

    def calibrated(node: Node) -> Node:
        weights, inputs = table.get(f"{node.name}_param_0"), table.get(node.name)
        has_weights = any(name in constants for name in node.inputs[1:2])
        if node.operator not in _TERMS or weights is None or inputs is None or not has_weights:
            return node
        groups = node.attributes.get("groups", 1) if node.operator == "ConvolutionDepthWise" else None
        count = weight_scale_count(_TERMS[node.operator], node.attributes.get("outputs", 0), groups)
        require(not node.attributes.get("int8"), f"{node.name!r} already computes in int8")
        require((len(weights), len(inputs)) == (count, 1), f"{path}: the scales of {node.name!r} do not fit the layer")
        values = f"{node.inputs[1]} scales"
        constants[values] = np.concatenate([*(constants[bias] for bias in node.inputs[2:]), weights, inputs])
        attributes = {**node.attributes, "int8": _TERMS[node.operator]}
        return replace(node, inputs=[*node.inputs[:2], values], attributes=attributes)

    nodes = list(map(calibrated, graph.nodes))
    require(len(constants) > len(graph.constants), f"{path} names no layer of this model")
    return replace(graph, nodes=nodes, constants=constants)


def _read_table(path: Path) -> Mapping[str, Array]:
    check_file(path)
    with blamed(f"{path} is not a calibration table"):
        records = filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()))
        return {name: np.array(values, FLOAT32) for name, *values in records}
