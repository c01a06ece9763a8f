"""Rewrites that keep a network's results and make it cheaper. Each rule returns a replacement, or None."""

from collections.abc import Callable, Sequence

from netkiln.dsl.network import Network
from netkiln.dsl.rewrites import convolutions, long_sums, patterns, scales, shapes
from netkiln.dsl.tensor import Tensor

Rule = Callable[[Tensor], Tensor | None]

#: Each phase runs until nothing changes.
PHASES: tuple[Sequence[Rule], ...] = (
    (shapes.drop_identity, *patterns.RULES),
    long_sums.RULES,
    (*shapes.RULES, *scales.RULES),
    (*shapes.RULES, *convolutions.RULES),
)


def simplify(net: Network) -> None:
    """Rewrites `net` in place."""
    for rules in PHASES:
        apply_rules(net, rules)


def apply_rules(net: Network, rules: Sequence[Rule]) -> None:
    changed = True
    while changed:
        changed = False
        for tensor in net.layers():
            for rule in rules:
                if tensor in net.graph and (replacement := rule(tensor)) is not None:
                    net.replace(tensor, replacement)
                    changed = True
