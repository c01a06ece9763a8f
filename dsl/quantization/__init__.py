"""Turns float layers between quantise and dequantise layers into integer layers."""

from functools import partial

from netkiln.dsl.layers.quantize import Dequantize, Quantize
from netkiln.dsl.network import Network
from netkiln.dsl.quantization import moves, products, requantize, statistics
from netkiln.dsl.quantization.products import Arithmetic
from netkiln.dsl.rewrites import apply_rules, shapes


def is_quantized(net: Network) -> bool:
    return any(isinstance(tensor.layer, Quantize | Dequantize) for tensor in net.layers())


def lower_to_integers(net: Network, arithmetic: Arithmetic) -> None:
    """Rewrites `net` in place. `arithmetic` decides how integers are stored, and never what they come to."""
    if not is_quantized(net):
        return
    in_integers = partial(products.in_integers, arithmetic=arithmetic)
    for rules in (
        (shapes.drop_identity, shapes.merge_views, *moves.RULES),
        (in_integers, *statistics.RULES, moves.sink_dequantize),
        requantize.ROUNDING_RULES,
        (partial(requantize.store_for_readers, dtype=arithmetic.operand),),
        requantize.STORAGE_RULES,
    ):
        apply_rules(net, rules)
