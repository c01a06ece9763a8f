"""Everything that one library holds: a plan for each entry, at each level of CPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from netkiln.dsl.network import Network
from netkiln.errors import NetkilnError
from netkiln.schedules.blocks import block_name, block_networks
from netkiln.schedules.file import FILE_NAME, schedule_json
from netkiln.schedules.plan import NAMED_SCHEDULES, Plan, ScheduleChoice, plan_network
from netkiln.schedules.sharing import share_weights
from netkiln.targets.catalog import levels_for
from netkiln.targets.description import Target

FIRST_ENTRY = "run"


@dataclass(frozen=True)
class Blueprint:
    target: Target
    #: For each level, best first, the plans by their entries' names. They share one arena and one set of weights.
    levels: Sequence[Mapping[str, Plan]]
    max_batch: int | None = None
    #: How many items each further run of the entries takes at once. Those runs follow the entries themselves.
    blocks: tuple[int, ...] = ()

    @staticmethod
    def of(planned: "Blueprint | Plan") -> "Blueprint":
        return Blueprint(planned.target, [{FIRST_ENTRY: planned}]) if isinstance(planned, Plan) else planned

    @property
    def plans(self) -> list[Plan]:
        return [plan for level in self.levels for plan in level.values()]

    def first_plan(self, level: str) -> Plan:
        """The first entry's plan, at the level of this name."""
        return next(plan for plan in self.plans if plan.target.name == level)

    def replacing(self, old: Plan, new: Plan) -> "Blueprint":
        levels = [{entry: new if plan is old else plan for entry, plan in level.items()} for level in self.levels]
        return replace(self, levels=levels)

    def schedule_files(self) -> Iterator[tuple[str, str]]:
        for number, level in enumerate(self.levels):
            for entry, plan in level.items():
                yield _schedule_name(number, plan.target, entry), schedule_json(plan)


def plan_library(
    networks: Network | Sequence[Network],
    target: Target,
    keep: bool = False,
    schedule: ScheduleChoice = "default",
    max_batch: int | None = None,
    precision: str = "float32",
) -> Blueprint:
    """Several networks are one model at several sizes. A folder as `schedule` is a build, with a file for each plan."""
    entries = _named_by_size([networks] if isinstance(networks, Network) else networks)
    if max_batch is not None:
        _check_batch(entries[FIRST_ENTRY], max_batch)
    is_tiled = not isinstance(schedule, Mapping) and schedule not in NAMED_SCHEDULES[1:]
    blocks = block_networks(entries, max_batch) if max_batch and is_tiled and not keep and not target.gpu else {}
    more = {block_name(entry, items): net for items, networks in blocks.items() for entry, net in networks.items()}
    blueprint = plan_entries(entries, target, keep, schedule, precision, more)
    return replace(blueprint, max_batch=max_batch, blocks=tuple(blocks))


def plan_entries(
    entries: Mapping[str, Network],
    target: Target,
    keep: bool = False,
    schedule: ScheduleChoice = "default",
    precision: str = "float32",
    blocks: Mapping[str, Network] | None = None,
) -> Blueprint:
    """The networks in `blocks` take the default schedule, unless a build has a file for them."""
    constants = [tensor for tensor in entries[FIRST_ENTRY].tensors() if tensor.is_constant and tensor.rank > 1]
    targets = levels_for(target, {precision, *(x.dtype.name for x in constants if x.dtype.kind != "f")})
    is_folder = not isinstance(schedule, Mapping) and schedule not in NAMED_SCHEDULES and Path(schedule).is_dir()
    networks, plans, choices = {**entries, **(blocks or {})}, [], []
    for (number, level), (entry, net) in product(enumerate(targets), networks.items()):
        file = Path(str(schedule), _schedule_name(number, level, entry))
        is_given = entry in entries or (is_folder and file.exists())
        choices.append((file if is_folder else schedule) if is_given else "default")
        plans.append(plan_network(net, level, keep, choices[-1], precision))
    is_free = [choice == "default" for choice in choices]
    shared = iter(share_weights(plans, is_free) if any(is_free) and len(plans) > 1 and not target.gpu else plans)
    return Blueprint(target, [{entry: next(shared) for entry in networks} for _ in targets])


def _schedule_name(number: int, level: Target, entry: str) -> str:
    stem, suffix = FILE_NAME.split(".")
    return ".".join([stem, *[level.name] * (number > 0), *[entry] * (entry != FIRST_ENTRY), suffix])


def _named_by_size(networks: Sequence[Network]) -> dict[str, Network]:
    """Each later size is named after the shapes of the inputs that vary."""
    first, *others = networks
    for other in others:
        if [*other.inputs, None, *other.outputs] != [*first.inputs, None, *first.outputs]:
            raise NetkilnError(f"the sizes of {first.name!r} must have the same inputs and outputs, in the same order")
    varying = [name for name in first.inputs if len({net.inputs[name].shape for net in networks}) > 1]
    sizes = ["_".join("x".join(map(str, net.inputs[name].shape)) for name in varying) for net in networks]
    if len(set(sizes)) < len(sizes):
        raise NetkilnError(f"two of the sizes of {first.name!r} have inputs of the same shapes")
    return {FIRST_ENTRY: first} | {f"{FIRST_ENTRY}_{size}": net for size, net in zip(sizes[1:], others, strict=True)}


def fixed_batch(net: Network) -> int:
    """The batch that a network is declared for: the leading extent of all its ports, if they agree."""
    leading = {tensor.shape[0] if tensor.rank > 1 else 1 for tensor in (*net.inputs.values(), *net.outputs.values())}
    is_planes = all(tensor.rank == 3 for tensor in net.inputs.values())  # as ncnn has images, with no batch axis
    return leading.pop() if len(leading) == 1 and not is_planes else 1


def _check_batch(net: Network, max_batch: int) -> None:
    if not isinstance(max_batch, int) or not 1 <= max_batch < 2**31:
        raise NetkilnError(f"max_batch must be a positive integer, not {max_batch!r}")
    if (batch := fixed_batch(net)) > 1:
        raise NetkilnError(f"with max_batch, declare {net.name!r} for a batch of 1, not {batch}")
