"""Turns float layers between quantise and dequantise layers into integer layers."""

from functools import partial

from netkiln.dsl.layers.quantize import Dequantize, Quantize
from netkiln.dsl.network import Network
from netkiln.dsl.quantization import moves, products, requantize, statistics, storage, widened
from netkiln.dsl.quantization.products import Arithmetic
from netkiln.dsl.rewrites import Rule, apply_rules, shapes
from netkiln.dsl.tensor import Tensor


def is_quantized(net: Network) -> bool:
    return any(isinstance(tensor.layer, Quantize | Dequantize) or widened.is_product(tensor) for tensor in net.layers())


def lower_to_integers(net: Network, arithmetic: Arithmetic, keep: bool = False) -> None:
    """Rewrites `net` in place. `arithmetic` decides how integers are stored, and never what they come to.

    With `keep`, quantised tensors stay in the types that the network gave them, and under their names.
    """
    if not is_quantized(net):
        return
    phases: list[tuple[Rule, ...]] = [
        (shapes.drop_identity, shapes.merge_views, *moves.RULES),
        (partial(products.in_integers, arithmetic=arithmetic), *statistics.RULES, moves.sink_dequantize),
        requantize.RULES,
    ]
    if not keep:
        phases += [(partial(widened.narrow_product, arithmetic=arithmetic),)]
        phases += storage.phases(arithmetic.operand)
    successors: dict[Tensor, Tensor] = {}

    def recorded(rule: Rule, tensor: Tensor) -> Tensor | None:
        if (replacement := rule(tensor)) is not None:
            successors[tensor] = replacement
        return replacement

    for rules in phases:
        apply_rules(net, [partial(recorded, rule) for rule in rules])
    for name in net.names:
        while net.names[name] in successors:
            net.names[name] = successors[net.names[name]]
