"""From a network to its kernels, in running order."""

from dataclasses import dataclass

from netkiln.dsl.network import Network
from netkiln.dsl.rewrites import simplify
from netkiln.dsl.tensor import Tensor
from netkiln.errors import NetkilnError
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.cpu.defaults import default_schedule
from netkiln.schedules.fusion import Stage, form_stages
from netkiln.schedules.kernel import Kernel
from netkiln.schedules.placement import Placement, place_tensors
from netkiln.schedules.records import GroupSchedule, Tiling
from netkiln.targets.description import Target


@dataclass(frozen=True)
class Group:
    """The stages that one kernel runs."""

    stages: tuple[Stage, ...]
    schedule: GroupSchedule

    @property
    def name(self) -> str:
        return self.stages[-1].name

    @property
    def arguments(self) -> list[Tensor]:
        """The tensors that the kernel reads from memory, then the one that it writes."""
        read = [tensor for index, stage in enumerate(self.stages) for tensor in stage.operands[index > 0 :]]
        return [*read, self.stages[-1].result]

    def kernel(self, target: Target) -> Kernel:
        return Kernel(tuple(stage.spec for stage in self.stages), self.schedule, target)


@dataclass(frozen=True)
class Plan:
    #: The rewritten copy of the user's network.
    network: Network
    target: Target
    placement: Placement
    groups: tuple[Group, ...]
    #: The operations of the network as the user wrote it.
    operations: int
    #: The tensors that stay readable after a run, by name.
    kept: dict[str, Tensor]


def plan_network(net: Network, target: Target, keep: bool = False) -> Plan:
    """With `keep`, layers are neither rewritten nor fused, and each one's output has memory of its own."""
    if not net.outputs:
        raise NetkilnError(f"network {net.name!r} has no outputs; declare one with net.output(name, tensor)")
    network = net.copy()
    computed = set(network.layers())
    kept = {name: tensor for name, tensor in network.names.items() if keep and tensor in computed}
    if not keep:
        simplify(network)
    placement = place_tensors(network, target, keep)
    stages = form_stages(network, placement, fuse=not keep)
    weights = {tensor for stage in stages for tensor in stage.operands if tensor.is_constant}
    machine = Machine.running(target.cpu, sum(tensor.nbytes for tensor in weights))
    groups = tuple(
        Group((stage,), GroupSchedule((Tiling(),)) if target.gpu else default_schedule([stage.spec], machine))
        for stage in stages
    )
    return Plan(network, target, placement, groups, net.operations, kept)
