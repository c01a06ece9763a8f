"""What is computed: networks, layers, rewrites and importers. Every name here is also `netkiln.NAME`."""

from netkiln.dsl.detection import *  # noqa: F403
from netkiln.dsl.layer import Definition, Layer, Source
from netkiln.dsl.layers.activations import (
    celu,
    clip,
    elu,
    gelu,
    gelu_tanh,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    shrink,
    sigmoid,
    silu,
    softplus,
    softsign,
    tanh,
    thresholded_relu,
)
from netkiln.dsl.layers.arithmetic import (
    add,
    atan2,
    divide,
    fmod,
    identity,
    maximum,
    minimum,
    multiply,
    multiply_add,
    negative,
    power,
    remainder,
    subtract,
)
from netkiln.dsl.layers.batch_norm import batch_norm
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.concat import concat
from netkiln.dsl.layers.conv import conv, depthwise_conv
from netkiln.dsl.layers.conv_transpose import conv_transpose
from netkiln.dsl.layers.cumulative import cumulative_sum
from netkiln.dsl.layers.dense import dense
from netkiln.dsl.layers.einsum import einsum
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.gather import gather, gather_elements
from netkiln.dsl.layers.logic import (
    equal,
    greater,
    greater_equal,
    is_inf,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    shift_left,
    shift_right,
    where,
)
from netkiln.dsl.layers.maths import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    floor,
    log,
    reciprocal,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
)
from netkiln.dsl.layers.matmul import matmul
from netkiln.dsl.layers.normalization import group_norm, instance_norm, layer_norm, lp_normalize, lrn, rms_norm
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.pool import average_pool, global_average_pool, global_max_pool, max_pool
from netkiln.dsl.layers.quantize import dequantize_linear, quantize_linear
from netkiln.dsl.layers.rearrange import channel_shuffle, depth_to_space, space_to_depth, split, tile
from netkiln.dsl.layers.reduce import argmax, argmin, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum
from netkiln.dsl.layers.resize import resize
from netkiln.dsl.layers.softmax import log_softmax, softmax
from netkiln.dsl.layers.views import broadcast_to, flatten, index, reshape, transpose
from netkiln.dsl.network import Network
from netkiln.dsl.pixels import with_pixels
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.parameters import with_weights
from netkiln.dsl.training.rules import gradient_of
from netkiln.dsl.types import TensorType
from netkiln.dsl.weights import RawWeights, load_safetensors
