"""Half-precision storage. Layers compute in float32 whatever they read, so only the types of tensors change."""

import halide as hl
import networkx as nx
import numpy as np

from netkiln.dsl.layers.cast import Cast, cast
from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.views import View
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, TensorType

FLOAT16 = np.dtype("float16")


def store_in_float16(net: Network) -> None:
    """Halves both operands of every convolution and matrix product, in place: they are nearly all the traffic.

    Inputs, outputs, biases, logits and boxes keep float32, as do weights that float16 is too small for.
    """
    layers = net.layers()
    operands = {x for y in layers if isinstance(y.layer, Conv | Dense | Matmul) for x in y.inputs[:2]}
    # A view or a concatenation shares its memory with its inputs, so they all need the same type.
    sharing: nx.Graph[Tensor] = nx.Graph()
    sharing.add_nodes_from(operands)
    sharing.add_edges_from((x, y) for y in layers if isinstance(y.layer, View | Concat) for x in y.inputs)
    ports = {*net.inputs.values(), *net.outputs.values()}
    halved = [
        tensor
        for tensors in nx.connected_components(sharing)
        if tensors & operands and not tensors & ports and all(map(_fits, tensors))
        for tensor in tensors
    ]
    for tensor in net.tensors():  # before any type changes, since one constant may be computed from another
        tensor.array = tensor.value if tensor.is_constant else None
    for tensor in halved:
        tensor.type = TensorType(tensor.shape, FLOAT16)
        tensor.array = tensor.value.astype(FLOAT16) if tensor.is_constant else None


@elementwise
def to_half(x: hl.Expr) -> hl.Expr:
    return hl.cast(hl.Float(16), x)


def widen_float16(tensor: Tensor) -> Tensor | None:
    """From a product on, a float16 network stays in float32, which spares conversions and allows every rewrite.

    Only what a cast or an output asks for is rounded.
    """
    layer = tensor.layer
    assert layer
    if isinstance(layer, Cast):
        return tensor.inputs[0].inputs[0] if tensor.dtype == FLOAT32 and to_half.made(tensor.inputs[0]) else None
    begins = isinstance(layer, Conv | Dense | Matmul) and tensor.dtype == FLOAT16
    if not layer.is_builtin or not (begins or any(map(to_half.made, tensor.inputs))):
        return None
    wide = layer(*map(_widened, tensor.inputs))
    return to_half(wide) if tensor.dtype == FLOAT16 else wide


def _widened(x: Tensor) -> Tensor:
    if to_half.made(x):
        return x.inputs[0]
    if x.dtype != FLOAT16:
        return x
    if others := [reader for reader in x.readers if isinstance(reader.layer, Cast) and reader.dtype == FLOAT32]:
        return others[0]
    wide = cast(x, FLOAT32)
    wide.array = x.value.astype(FLOAT32) if x.is_constant else None  # far quicker than compiling the cast
    return wide


def _fits(tensor: Tensor) -> bool:
    limits = np.finfo(FLOAT16)
    if tensor.dtype != FLOAT32 or not tensor.is_constant:
        return bool(tensor.dtype == FLOAT32)
    return bool(float(limits.smallest_normal) * 16 <= np.abs(tensor.value).max() <= float(limits.max))
