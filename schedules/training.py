"""Plans the routines of training as any other networks, then joins them into the calls of one library."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from netkiln.dsl.training.routines import CALLS, Routine, Training
from netkiln.dsl.types import FLOAT32
from netkiln.errors import NetkilnError
from netkiln.rounding import round_up
from netkiln.schedules.blueprint import Blueprint, plan_entries
from netkiln.schedules.layout import ALIGNMENT
from netkiln.targets.description import Target
from netkiln.targets.glue import HALIDE_PREFIX
from netkiln.targets.manifest import Entry, Parameter, Port, StepSummary
from netkiln.targets.program import FIRST_PORT, STATE, Argument, Level, Program, Step

_FLOAT = FLOAT32.itemsize


def plan_training(training: Training, target: Target) -> Blueprint:
    if target.gpu:
        raise NetkilnError(f"target {target.name!r} cannot train: memory='train' needs a CPU target")
    return plan_entries({name: routine.network for name, routine in training.routines.items()}, target)


def join_routines(program: Program, training: Training) -> Program:
    """From a program with an entry for each routine, makes one with an entry for each call."""
    manifest, routines = program.manifest, training.routines
    parts = dict(zip(routines, manifest.entries, strict=True))
    entries = [_entry(call, [(routines[name], parts[name]) for name in names]) for call, names in CALLS.items()]

    def calls(level: Level) -> Level:
        steps = dict(zip(routines, level.entries, strict=True))
        joined = [
            [step for name in CALLS[entry.name] for step in _steps(routines[name], steps[name], entry)]
            for entry in entries
        ]
        return replace(level, entries=joined)

    start, initial = round_up(manifest.weight_bytes, ALIGNMENT), training.size * _FLOAT
    parameters = [
        Parameter(name, list(tensor.shape), training.offsets[name], list(training.orders[name]))
        for name, tensor in training.weights.items()
    ]
    return replace(
        program,
        manifest=replace(
            manifest,
            weight_bytes=start + initial,
            state_bytes=training.state_size * _FLOAT,
            entries=entries,
            parameters=parameters,
        ),
        levels=[*map(calls, program.levels)],
        weights={**program.weights, start: training.initial_weights},
        initial_state=start,
        initial_state_bytes=initial,
    )


def _entry(name: str, parts: Sequence[tuple[Routine, Entry]]) -> Entry:
    def of_caller(ports: Iterable[tuple[Routine, Port]]) -> list[Port]:
        """A name that several routines have takes the last one's place, which puts the settings after the batch."""
        own = [port for routine, port in ports if port.name not in routine.places]
        return [port for index, port in enumerate(own) if port not in own[index + 1 :]]

    levels = parts[0][1].steps
    return Entry(
        name,
        of_caller((routine, port) for routine, part in parts for port in part.inputs),
        of_caller((routine, port) for routine, part in parts for port in part.outputs),
        sum(part.operations for _, part in parts),
        {level: [s for routine, part in parts for s in (*part.steps[level], *_summaries(routine))] for level in levels},
        {level: [] for level in levels},
    )


def _summaries(routine: Routine) -> list[StepSummary]:
    return [StepSummary(reason, ["refusal"], 0, 0) for reason in routine.refusals.values()]


def _steps(routine: Routine, steps: Sequence[Step], entry: Entry) -> Iterator[Step]:
    """The routine's steps, with its ports moved to the state or to those of `entry`, and then its refusals."""
    net, addresses = routine.network, []
    for names, ports, first in ((net.inputs, entry.inputs, 0), (net.outputs, entry.outputs, len(entry.inputs))):
        spaces = {port.name: FIRST_PORT + first + index for index, port in enumerate(ports)}
        addresses += [(STATE, routine.places[n] * _FLOAT) if n in routine.places else (spaces[n], 0) for n in names]

    def moved(argument: Argument) -> Argument:
        if argument.space < FIRST_PORT:
            return argument
        space, start = addresses[argument.space - FIRST_PORT]
        return replace(argument, space=space, offset=start + argument.offset)

    for step in steps:
        yield replace(step, arguments=tuple(map(moved, step.arguments)))
    for port, reason in routine.refusals.items():
        yield Step(f"{HALIDE_PREFIX}refuse_{reason}", (Argument(STATE, routine.places[port] * _FLOAT, "int32", ()),))
