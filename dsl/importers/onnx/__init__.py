"""ONNX models."""

import onnx
from onnx import numpy_helper

import netkiln.dsl as nk


def read(request):
    path = request.path
    graph = onnx.load(path).graph
    net = nk.Network(path.stem)
    v = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    for i in graph.input:
        if i.name not in v:
            v[i.name] = net.input(i.name, [d.dim_value for d in i.type.tensor_type.shape.dim])
    for node in graph.node:
        a = {k.name: onnx.helper.get_attribute_value(k) for k in node.attribute}
        x = [v[i] for i in node.input]
        v[node.output[0]] = y = {
            "Conv": lambda: nk.conv(
                *x, stride=a["strides"], padding=a["pads"], groups=a["group"], dilation=a["dilations"]
            ),
            "Relu": lambda: nk.relu(*x),
            "Sigmoid": lambda: nk.sigmoid(*x),
            "HardSwish": lambda: nk.hard_swish(*x),
            "HardSigmoid": lambda: nk.hard_sigmoid(*x, a["alpha"]),
            "Add": lambda: nk.add(*x),
            "Mul": lambda: nk.multiply(*x),
            "Identity": lambda: x[0],
            "Concat": lambda: nk.concat(x, a["axis"]),
            "Constant": lambda: numpy_helper.to_array(a["value"]),
            "Clip": lambda: nk.clip(x[0], float(x[1]), float(x[2])),
            "MaxPool": lambda: nk.max_pool(
                *x, a["kernel_shape"], stride=a["strides"], padding=a["pads"], ceil_mode=a["ceil_mode"]
            ),
            "GlobalAveragePool": lambda: nk.global_average_pool(*x),
            "ReduceMean": lambda: nk.reduce_mean(*x, a["axes"], keepdims=a["keepdims"]),
            "Flatten": lambda: nk.flatten(*x),
            "Gemm": lambda: nk.dense(*x),
        }[node.op_type]()
        if isinstance(y, nk.Tensor):
            net.alias(node.output[0], y)
    for o in graph.output:
        net.output(o.name, v[o.name])
    return net
