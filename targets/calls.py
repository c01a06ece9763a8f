"""Works out, from the arrays that a caller gives, which entry of a build to run and on how large a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netkiln.errors import RunError
from netkiln.targets.manifest import Entry, Manifest, Port

Form = tuple[str, tuple[int, ...], np.dtype[Any]]
#: The name, shape and type of each array given.
Signature = tuple[Form, ...]


@dataclass(frozen=True, slots=True)
class Call:
    entry: int
    batch: int
    #: Where in the signature each of the entry's inputs is; None if they are in order.
    order: list[int] | None
    outputs: list[Form]


def choose_call(manifest: Manifest, signature: Signature) -> Call:
    given = {name: (shape, dtype) for name, shape, dtype in signature}
    named = [(i, entry) for i, entry in enumerate(manifest.entries) if {p.name for p in entry.inputs} == given.keys()]
    if not named:
        names = [port.name for port in manifest.inputs]
        raise RunError(f"{manifest.name} takes a dict with the inputs {names}, not {list(given)}")
    leading = next((shape[0] for shape, _ in given.values() if shape), 0)
    batches = [leading, None] if 0 < leading <= (manifest.max_batch or 0) else [None]
    for number, entry in named:
        for batch in batches:
            if all(given[port.name] == (_shape(entry, port, batch), np.dtype(port.dtype)) for port in entry.inputs):
                order = [list(given).index(port.name) for port in entry.inputs]
                outputs = [(port.name, _shape(entry, port, batch), np.dtype(port.dtype)) for port in entry.outputs]
                return Call(number, batch or 1, None if order == sorted(order) else order, outputs)
    raise RunError(_misfit(manifest, [entry for _, entry in named], given))


def _shape(entry: Entry, port: Port, batch: Any) -> tuple[int, ...]:
    """A batch takes the place of a leading 1, if every input has one. Otherwise it is a new axis."""
    has_batch_axis = all(other.shape[:1] == [1] for other in (*entry.inputs, port))
    return tuple(port.shape) if batch is None else (batch, *port.shape[has_batch_axis:])


def _misfit(manifest: Manifest, entries: list[Entry], given: dict[str, tuple[tuple[int, ...], np.dtype[Any]]]) -> str:
    """Names the inputs that fit no entry, or all of them if they only fail to fit together."""
    faults = {}
    for name, (shape, dtype) in given.items():
        ports = [(entry, port) for entry in entries for port in entry.inputs if port.name == name]
        forms = (f"{port.dtype} {_shape(entry, port, 'N' if manifest.max_batch else None)}" for entry, port in ports)
        wanted = " or ".join(dict.fromkeys(forms)).replace("'", "")
        fits = any((tuple(port.shape), np.dtype(port.dtype)) == (shape, dtype) for _, port in ports)
        faults[f"input {name!r} must be {wanted}, not {dtype} {shape}"] = fits
    limit = f"; N is from 1 to {manifest.max_batch}, and the same for all inputs" if manifest.max_batch else ""
    return "; ".join([fault for fault, fits in faults.items() if not fits] or faults) + limit
