"""Where a network spends its time fetching weights, a batch runs in blocks of items, which share each fetch."""

from collections.abc import Mapping

from netkiln.dsl.batching import batched
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.network import Network
from netkiln.schedules.families import WEIGHTS

_BLOCK_ITEMS = (2, 4, 8, 16)
#: Fetching a weight takes about as long as this many operations on it.
_OPERATIONS_PER_FETCH = 16
#: Less would not repay the further kernels and the larger arena.
_LEAST_GAIN = 1.2


def block_name(entry: str, items: int) -> str:
    return f"{entry}_by{items}"


def block_networks(entries: Mapping[str, Network], max_batch: int) -> dict[int, dict[str, Network]]:
    """For each size of block that is worth having, every entry's network for that many items."""
    if max_batch == 1 or not any(map(_waits_for_weights, entries.values())):
        return {}
    sizes = sorted({min(items, max_batch) for items in _BLOCK_ITEMS})
    blocks = {items: {name: many for name, net in entries.items() if (many := batched(net, items))} for items in sizes}
    return {items: networks for items, networks in blocks.items() if len(networks) == len(entries)}


def _waits_for_weights(net: Network) -> bool:
    products = (tensor for tensor in net.layers() if isinstance(tensor.layer, Conv | Dense | Matmul))
    waiting = sum(max(t.inputs[WEIGHTS].type.size * _OPERATIONS_PER_FETCH - t.operations, 0) for t in products)
    return net.operations + waiting > net.operations * _LEAST_GAIN
