"""What is computed: networks, layers, rewrites and importers. Every name here is also `netkiln.NAME`."""

from netkiln.dsl.detection import *  # noqa: F403
from netkiln.dsl.layer import Definition, Layer, Source
from netkiln.dsl.layers.activations import (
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
    sigmoid,
    silu,
    softplus,
    tanh,
)
from netkiln.dsl.layers.arithmetic import (
    add,
    divide,
    identity,
    maximum,
    minimum,
    multiply,
    multiply_add,
    negative,
    power,
    subtract,
)
from netkiln.dsl.layers.batch_norm import batch_norm
from netkiln.dsl.layers.concat import concat
from netkiln.dsl.layers.conv import conv, depthwise_conv
from netkiln.dsl.layers.dense import dense
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.matmul import matmul
from netkiln.dsl.layers.pool import average_pool, global_average_pool, global_max_pool, max_pool
from netkiln.dsl.layers.reduce import reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum
from netkiln.dsl.layers.softmax import log_softmax, softmax
from netkiln.dsl.layers.views import broadcast_to, flatten, index, reshape, transpose
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType
from netkiln.dsl.weights import RawWeights, load_safetensors
