"""How each CPU multiplies quantised numbers. None of these instructions saturates, so all give the same sums."""

import numpy as np

from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.quantization.products import INT8, INT16, Arithmetic
from netkiln.dsl.tensor import Tensor
from netkiln.schedules.spec import StageSpec
from netkiln.targets.description import Target

#: By the first of these features that a CPU has: vpdpbusd, sdot and smlal. Others have pmaddwd, or wasm's dot.
_BY_FEATURE = {"vnni": Arithmetic(np.dtype("uint8"), 4), "dotprod": Arithmetic(INT8, 4), "neon": Arithmetic(INT16, 1)}
_PAIRS = Arithmetic(INT16, 2)


def arithmetic_of(target: Target) -> Arithmetic:
    if target.gpu:
        return Arithmetic(INT8, 1)
    return next((found for feature, found in _BY_FEATURE.items() if feature in target.cpu.features), _PAIRS)


def dot_terms(tensor: Tensor, arithmetic: Arithmetic) -> int:
    """How many neighbouring input channels one instruction adds into each of a layer's sums."""
    layer = tensor.layer
    if not isinstance(layer, Conv | Dense) or tensor.dtype != np.int32:
        return 1
    image, weights, _ = tensor.inputs
    terms = arithmetic.terms if image.dtype == arithmetic.operand else 1
    if image.dtype == INT16 and arithmetic.operand == np.uint8:  # x86 keeps its pairs, for weights over 8 bits
        terms = 2
    is_by_row = isinstance(layer, Conv) or layer.axis == image.rank - 1
    return terms if is_by_row and weights.is_constant and weights.shape[1] % terms == 0 else 1


def winograd_terms(spec: StageSpec) -> int:
    """`dot_terms` after Winograd's transforms, which widen both factors to 16 bits. Arm has no dot product of those."""
    return 1 if spec.operands[0].type.dtype == INT8 else min(spec.terms, 2)


def pads_integers(spec: StageSpec) -> bool:
    """Whether the stage prepares a quantised convolution's input, with its zero point around it."""
    return isinstance(spec.anchor, Pad) and spec.output.type.dtype.kind in "iu"
