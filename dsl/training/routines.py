"""Every call of a training library, as a sequence of small networks over one block of float32 state.

The state is the weights, their momentum and their summed gradients, all laid out alike, then the number of batches in
that sum. That much is saved. After it come the latest batch's gradients, and room for the results of checks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.backward import gradients
from netkiln.dsl.training.checks import any_non_finite, any_outside
from netkiln.dsl.training.forward import stored_order, with_weights_as_inputs
from netkiln.dsl.training.losses import LOSSES
from netkiln.dsl.training.parameters import trained_constants
from netkiln.dsl.training.sgd import next_momentum, next_sum, next_weight
from netkiln.dsl.types import FLOAT32, Array, Shape
from netkiln.errors import NetkilnError
from netkiln.rounding import round_up

#: The routines of each call, in order. Nothing that lasts is written before the last check has passed.
CALLS = {
    "run": ("run",),
    "train_step": ("check_no_sum", "check_settings", "backward", "check_gradients", "descend"),
    "accumulate": ("backward", "check_gradients", "add_to_sum"),
    "update": ("check_sum", "check_settings", "descend_by_sum", "forget_sum"),
    "get_state": ("get_state",),
    "set_state": ("set_state",),
}
SETTINGS = ("learning_rate", "momentum", "weight_decay")

#: Floats in a cache line, and in the widest vector.
_LINE = 16
#: Threads share the state by rows. Each is whole vectors, so that a kernel that works in place visits no value twice.
_ROWS = 32


@dataclass
class Routine:
    """A network. The ports in `places` lie in the state, at those offsets in floats; the rest are the caller's."""

    network: Network
    places: dict[str, int] = field(default_factory=dict)
    #: The outputs that end the call unless they are zero, each with the reason.
    refusals: dict[str, str] = field(default_factory=dict)

    def read(self, offset: int, shape: Shape) -> Tensor:
        return self.network.input(self._port(offset), shape)

    def write(self, offset: int, tensor: Tensor) -> str:
        self.network.output(port := self._port(offset), tensor)
        return port

    def _port(self, offset: int) -> str:
        self.places[port := f"state:{len(self.places)}"] = offset
        return port


class Training:
    """The routines that train `net`, and the layout of their state."""

    def __init__(self, net: Network, loss: str | None, trainable: Sequence[str] | None) -> None:
        if not isinstance(loss, str) or loss not in LOSSES:
            raise NetkilnError(f"loss must be {' or '.join(map(repr, LOSSES))}, not {loss!r}")
        if [tensor.dtype for tensor in net.outputs.values()] != [FLOAT32]:
            raise NetkilnError(f"training needs one float32 output, but {net.name!r} has {list(net.outputs.values())}")
        if taken := [name for name in net.inputs if name in (*SETTINGS, "loss")]:
            raise NetkilnError(f"training has its own use for the name {taken[0]!r}; give that input another")
        self._net, self._loss = net, LOSSES[loss]
        self.weights = trained_constants(net, trainable)
        self.orders = {name: stored_order(tensor) for name, tensor in self.weights.items()}
        *starts, end = accumulate((round_up(t.type.size, _LINE) for t in self.weights.values()), initial=0)
        self.offsets = dict(zip(self.weights, starts, strict=True))
        self.size = size = round_up(end, _ROWS * _LINE)
        self._momentum, self._sum, self._batches = size, 2 * size, 3 * size
        self.saved_size, self._latest = 3 * size + 1, 3 * size + _LINE
        self.state_size = self._latest + size
        self.routines = dict(self._routines())

    def initial_weights(self) -> Array:
        image = np.zeros(self.size, FLOAT32)
        for name, tensor in self.weights.items():
            image[self.offsets[name] :][: tensor.type.size] = tensor.value.transpose(self.orders[name]).reshape(-1)
        return image

    def _routines(self) -> Iterator[tuple[str, Routine]]:
        places = {f"weights:{name}": offset for name, offset in self.offsets.items()}
        forward = with_weights_as_inputs(self._net, dict(zip(self.weights, places, strict=True)))
        yield "run", Routine(forward, places)
        yield "backward", self._backward(Routine(forward.copy(), places.copy()))
        small: dict[str, Callable[[Routine], object]] = {
            "check_no_sum": lambda r: self._refuse(r, "sum_pending", any_outside(r.read(self._batches, ()), 1)),
            "check_sum": lambda r: self._refuse(r, "no_sum", 1 - any_outside(r.read(self._batches, ()), 1)),
            "check_settings": lambda r: self._refuse(r, "bad_setting", *map(any_outside, _settings(r))),
            "check_gradients": lambda r: self._refuse(r, "not_finite", any_non_finite(self._all(r, self._latest))),
            "descend": lambda r: self._descend(r, self._latest),
            "descend_by_sum": lambda r: self._descend(r, self._sum),
            "add_to_sum": self._add_to_sum,
            "forget_sum": lambda r: r.write(self._batches, r.network.constant(0, FLOAT32)),
            "get_state": lambda r: r.network.output("state", r.read(0, (self.saved_size,))),
            "set_state": lambda r: r.write(0, r.network.input("state", (self.saved_size,))),
        }
        for name, fill in small.items():
            fill(routine := Routine(Network(self._net.name)))
            yield name, routine

    def _backward(self, routine: Routine) -> Routine:
        net = routine.network
        offsets = {net.inputs[port]: offset for port, offset in routine.places.items()}
        _, y = net.outputs.popitem()
        loss = self._loss(y)
        net.output("loss", loss.mean)
        if loss.targets.dtype != FLOAT32:
            self._refuse(routine, "bad_label", any_outside(loss.targets, y.shape[1]))
        # A NaN can vanish in a maximum, so a finite loss does not vouch for what came before it.
        for tensor in (*net.inputs.values(), y, loss.mean):
            if tensor.dtype == FLOAT32 and tensor not in offsets:
                self._refuse(routine, "not_finite", any_non_finite(tensor))
        for weights, gradient in gradients(y, loss.gradient, list(offsets)).items():
            routine.write(self._latest + offsets[weights], gradient)
        return routine

    def _descend(self, routine: Routine, gradients_at: int) -> None:
        rate, momentum, decay = _settings(routine)
        weights, old, gradient = (self._all(routine, offset) for offset in (0, self._momentum, gradients_at))
        routine.write(self._momentum, new := next_momentum(old, weights, gradient, momentum, decay))
        routine.write(0, next_weight(weights, gradient, new, rate, momentum, decay))

    def _add_to_sum(self, routine: Routine) -> None:
        batches = routine.read(self._batches, ())
        total, latest = (self._all(routine, offset) for offset in (self._sum, self._latest))
        routine.write(self._sum, next_sum(total, latest, batches))
        routine.write(self._batches, batches + 1)

    def _all(self, routine: Routine, offset: int) -> Tensor:
        return routine.read(offset, (_ROWS, self.size // _ROWS))

    def _refuse(self, routine: Routine, reason: str, *conditions: Tensor) -> None:
        for condition in conditions:
            routine.refusals[routine.write(self.state_size, condition)] = reason
            self.state_size += _LINE


def _settings(routine: Routine) -> list[Tensor]:
    return [routine.network.input(name, ()) for name in SETTINGS]
