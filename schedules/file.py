"""schedule.json: a plan's schedules as text that a user can edit and give back. docs/schedules.md has the format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netkiln.errors import ScheduleError
from netkiln.schedules.cpu import defaults
from netkiln.schedules.cpu.candidates import tilings_for
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.fusion import Stage
from netkiln.schedules.gpu import planning as gpu
from netkiln.schedules.groups import Group, can_chain
from netkiln.schedules.legality import faults
from netkiln.schedules.records import GroupSchedule, Tiling, Winograd

if TYPE_CHECKING:
    from netkiln.schedules.plan import Plan

FORMAT_VERSION = 1
FILE_NAME = "schedule.json"

Entry = dict[str, Any]

_TILING = {
    "axis": int,
    "lanes": int,
    "vectors": int,
    "columns": int,
    "rows": int,
    "outer": str,
    "phases": int,
    "transposed": bool,
    "depth_lanes": int,
    "prefetch": bool,
    "winograd": dict,
    "panel": int,
}
_GROUP = {"method": str, "band": int, "channels": int, "parallel": bool}
_IDENTITY = {"name": str, "layers": str, "shape": list}
_JSON_NAMES = {int: "an integer", str: "a string", bool: "true or false", dict: "an object", list: "a list"}


def schedule_json(plan: "Plan") -> str:
    """One line for each group, and one for each of its stages."""
    lines = []
    for group in plan.groups:
        schedule = group.schedule
        # A function cannot be written down, so giving the file back leaves its layer to the default.
        if not isinstance(schedule.method, str):
            continue
        is_tiled = schedule.method == "tiled"
        keys = (
            ["method"] if not is_tiled else ["band", "channels", "parallel"] if len(group.stages) > 1 else ["parallel"]
        )
        stages = [
            json.dumps(_identity(stage) | (asdict(tiling) if is_tiled else {}))
            for stage, tiling in zip(group.stages, schedule.stages, strict=True)
        ]
        on_gpu = {"gpu": asdict(schedule.gpu)} if schedule.gpu else {}
        head = json.dumps({key: getattr(schedule, key) for key in keys} | on_gpu)[:-1]
        lines.append(f'    {head}, "stages": [\n      ' + ",\n      ".join(stages) + "]}")
    groups = ",\n".join(lines)
    return f'{{\n  "format_version": {FORMAT_VERSION},\n  "patterns": [],\n  "groups": [\n{groups}\n  ]\n}}\n'


def _identity(stage: Stage) -> Entry:
    return {"name": stage.name, "layers": "+".join(stage.spec.kinds), "shape": list(stage.spec.shape)}


def read_groups(path: Path, stages: Sequence[Stage], machine: Machine) -> list[Group]:
    """The groups that the file asks for, and default ones for the stages that it leaves out."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ScheduleError(f"cannot read the schedule {path}: {error}") from error
    if (version := document.get("format_version") if isinstance(document, dict) else None) != FORMAT_VERSION:
        raise ScheduleError(f"{path} has format_version {version!r}, but this netkiln reads {FORMAT_VERSION}")
    _check(document, {"format_version": int, "patterns": list, "groups": list}, str(path))
    unclaimed = {stage.name: stage for stage in stages}
    groups = [_read_group(entry, unclaimed, machine) for entry in document.get("groups", [])]
    rest = list(unclaimed.values())
    groups += gpu.default_groups(rest, machine.gpu) if machine.gpu else defaults.default_groups(rest, machine)
    for number, pattern in enumerate(document.get("patterns", []), 1):
        groups = list(_apply_pattern(pattern, f"pattern {number}", groups, machine))
    return groups


def _fields(machine: Machine) -> tuple[dict[str, type], dict[str, type]]:
    """What a file may set in a group, and in each of its stages."""
    return ({"method": str, "gpu": dict}, {}) if machine.gpu else (_GROUP, _TILING)


def _by_default(stages: tuple[Stage, ...], machine: Machine) -> Group:
    specs = tuple(stage.spec for stage in stages)
    if machine.gpu:
        return Group(stages, gpu.default_schedule(specs, machine.gpu))
    return Group(stages, defaults.default_schedule(specs, machine))


def _check(entry: Any, types: Mapping[str, type], where: str) -> None:
    if not isinstance(entry, dict):
        raise ScheduleError(f"{where} must be an object, not {json.dumps(entry)}")
    for key, value in entry.items():
        if key not in types:
            raise ScheduleError(f"{where}: field {key!r} is not one of {', '.join(types)}")
        if type(value) is not types[key] and (key, value) != ("winograd", None):
            raise ScheduleError(f"{where}: field {key!r} must be {_JSON_NAMES[types[key]]}, not {json.dumps(value)}")


def _read_group(entry: Any, unclaimed: dict[str, Stage], machine: Machine) -> Group:
    try:
        where = f"group {entry['stages'][-1]['name']!r}"
    except (TypeError, LookupError):
        raise ScheduleError(f"a group needs a field 'stages', a list of named stages: {json.dumps(entry)}") from None
    group_fields, stage_fields = _fields(machine)
    _check(entry, group_fields | {"stages": list}, where)
    stages = []
    for item in entry["stages"]:
        _check(item, _IDENTITY | stage_fields, where)
        if (stage := unclaimed.pop(item.get("name"), None)) is None:
            raise ScheduleError(f"{where}: field 'name': {item.get('name')!r} is repeated, or no stage of this network")
        for key, actual in _identity(stage).items():
            if item.get(key, actual) != actual:
                raise ScheduleError(f"{where}: field {key!r} is {item[key]}, but the network has {actual}; it is stale")
        stages.append(stage)
    for producer, consumer in pairwise(stages):
        if not can_chain(producer, consumer):
            raise ScheduleError(
                f"{where}: field 'stages': {producer.name!r} cannot share a kernel with {consumer.name!r}"
            )
    start = _by_default(tuple(stages), machine)
    return _edited(start, entry, entry["stages"], machine)


def _apply_pattern(pattern: Any, where: str, groups: list[Group], machine: Machine) -> Iterator[Group]:
    _check(pattern, {"match": dict, "set": dict}, where)
    wanted, changes = pattern.get("match", {}), pattern.get("set", {})
    _check(wanted, {"name": str, "layers": str}, where)
    group_fields, stage_fields = _fields(machine)
    _check(changes, group_fields | stage_fields | {"chain": bool}, where)

    def matches(stage: Stage) -> bool:
        return all(fnmatchcase(_identity(stage)[key], glob) for key, glob in wanted.items())

    if not any(matches(stage) for group in groups for stage in group.stages):
        raise ScheduleError(f"{where}: field 'match' fits no stage of this network")
    for group in groups:
        parts = [group]
        if (
            len(group.stages) > 1
            and any(map(matches, group.stages))
            and not changes.get("chain", "method" not in changes)
        ):
            parts = [_by_default((stage,), machine) for stage in group.stages]
        for part in parts:
            per_stage: list[Entry] = [changes if matches(stage) else {} for stage in part.stages]
            yield _edited(part, changes, per_stage, machine) if any(per_stage) else part


def _edited(group: Group, changes: Entry, per_stage: Sequence[Entry], machine: Machine) -> Group:
    if machine.gpu:
        return gpu.edited(group, changes, machine.gpu)
    where, specs = f"group {group.name!r}", group.specs
    tilings = []
    for spec, tiling, entry in zip(specs, group.schedule.stages, per_stage, strict=True):
        given = {key: value for key, value in entry.items() if key in _TILING}
        if given.get("winograd") is not None:
            _check(given["winograd"], {field.name: int for field in fields(Winograd)}, where)
        if len(specs) == 1 and not _agrees(asdict(tiling), given):  # the cost model fills in what the user left open
            tiling = next((other for other in tilings_for(spec, machine) if _agrees(asdict(other), given)), tiling)
        if given.get("winograd") is not None:
            given["winograd"] = replace(tiling.winograd or Winograd(2, 1, 1, 1), **given["winograd"])
        tilings.append(replace(tiling, **given))
    schedule = replace(group.schedule, stages=tuple(tilings), **{key: changes[key] for key in _GROUP if key in changes})
    for field, rule in faults(specs, schedule):
        raise ScheduleError(f"{where}: field {field!r} must be {rule}")
    return Group(
        group.stages, schedule if schedule.method == "tiled" else GroupSchedule((Tiling(),), method=schedule.method)
    )


def _agrees(record: Any, given: Any) -> bool:
    if isinstance(record, dict) and isinstance(given, dict):
        return all(_agrees(record[key], value) for key, value in given.items())
    return bool(record == given)
