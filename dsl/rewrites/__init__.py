"""Rewrites that keep a network's results and make it cheaper. Each rule returns a replacement, or None."""

from collections.abc import Callable, Container, Iterable, Sequence

from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites import convolutions, long_sums, patterns, scales, shapes
from netkiln.dsl.rewrites.matching import behind
from netkiln.dsl.tensor import Tensor

Rule = Callable[[Tensor], Tensor | None]

#: Each phase runs until nothing changes.
PHASES: tuple[Sequence[Rule], ...] = (
    (shapes.drop_identity, *patterns.RULES),
    long_sums.RULES,
    (*shapes.RULES, *scales.RULES),
)
#: These come last, and may change a layer's axes.
RESTATEMENTS = (*shapes.RULES, shapes.dense_by_pixels, *convolutions.RULES)


def simplify(net: Network, scheduled: Iterable[str] = (), more: Sequence[Rule] = ()) -> None:
    """Rewrites `net` in place. The layers named in `scheduled` keep the axes that their schedules were written for.

    `more` are restatements that suit only some targets.
    """
    for rules in PHASES:
        apply_rules(net, rules)
    apply_rules(net, (*RESTATEMENTS, *more), {behind(net.heir(net[name]), Elementwise) for name in scheduled})


def apply_rules(net: Network, rules: Sequence[Rule], spared: Container[Tensor] = ()) -> None:
    changed = True
    while changed:
        changed = False
        for tensor in net.layers():
            for rule in () if tensor in spared else rules:
                if tensor in net.graph and (replacement := rule(tensor)) is not None:
                    net.replace(tensor, replacement)
                    changed = True
