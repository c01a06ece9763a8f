"""`nk.tune`: which candidates to try next, when to stop, and which to keep."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import loky

from netkiln.arrays import Inputs, sample_inputs
from netkiln.child import ChildTimeoutError
from netkiln.compiler import build, output_folder
from netkiln.errors import NetkilnError
from netkiln.layerwise import run_plan
from netkiln.schedules.alternatives import alternatives
from netkiln.schedules.blueprint import plan_library
from netkiln.schedules.groups import Group
from netkiln.schedules.kernel import Kernel
from netkiln.schedules.plan import Plan
from netkiln.subject import ModelLike, Shapes, open_subject, target_on
from netkiln.targets.runners import is_emulated
from netkiln.tuning.journal import REJECTED, Journal
from netkiln.tuning.trials import Changes, Trials

#: One build tries a candidate for this many kernels at once.
_MOST_AT_ONCE = 16
#: A smaller gain is more likely noise.
_WORTH_KEEPING = 0.98
#: Confirming the winners costs about this many trials.
_CLOSING_TRIALS = 3.5


@dataclass(frozen=True)
class Tuning:
    """`folder` holds the build, and its schedule.json. Times are for one run, in seconds."""

    folder: Path
    default_seconds: float
    tuned_seconds: float
    #: For each group whose schedule changed, its time over its time by default.
    changed: dict[str, float]
    #: Candidates measured now, those known from earlier runs, and those of either that were wrong or crashed.
    tried: int
    remembered: int
    rejected: int


def tune(
    model: ModelLike,
    budget: float = 60,
    out: str | os.PathLike[str] | None = None,
    *,
    threads: int = 1,
    target: str = "host",
    on: str | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Inputs = None,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Tuning:
    """Spends up to `budget` seconds looking for faster schedules on this machine, then builds `model` into `out`.

    The result is the default unless it proves faster. Measurements are remembered, so another call carries on.
    With `on="ssh://host"` it measures on that machine. Of a target with several levels it tunes the one that runs.
    """
    deadline = time.monotonic() + budget
    if not (0 < budget < math.inf and threads >= 0):
        raise NetkilnError("tuning needs a budget above 0 seconds, and threads of 0 or more")
    subject = open_subject(model, shapes, outputs)
    blueprint = plan_library(subject.network, target_on(target, on))
    if is_emulated(blueprint.target.machine, on) or (blueprint.target.gpu and blueprint.target.gpu.is_emulated):
        raise NetkilnError(
            f"tuning measures kernels on real hardware, here or with --on ssh://HOST, so it cannot tune for {target}"
        )
    threads = threads if on else threads or loky.cpu_count()
    folder = output_folder(subject.network, out)
    folder.mkdir(parents=True, exist_ok=True)  # fails now, if it is going to
    with ExitStack() as resources:
        on_progress("building the default")
        arrays = sample_inputs(subject.inputs, inputs)
        plan = run_plan(blueprint, arrays, on=on).plan if len(blueprint.plans) > 1 else blueprint.plans[0]
        trials = Trials(plan, arrays, threads, on, resources)
        search = _Search(trials, threads, on, deadline - _CLOSING_TRIALS * trials.trial_seconds)
        while changes := search.next_changes():
            on_progress(f"{search.tried} candidates tried, {search.expected_gain():.1%} gained")
            search.attempt(changes)
        on_progress("confirming the winners")
        winners, default_seconds, tuned_seconds = search.confirm()
        build(blueprint.replacing(plan, trials.changed(winners)), folder)
    pairs = zip(plan.groups, trials.defaults, strict=True)
    changed = {group.name: search.slots[k].ratios[winners[k]] for group, k in pairs if k in winners}
    ratios = [ratio for slot in search.slots.values() for ratio in slot.ratios.values()]
    remembered, rejected = len(ratios) - search.tried, ratios.count(REJECTED)
    return Tuning(folder, default_seconds, tuned_seconds, changed, search.tried, remembered, rejected)


@dataclass
class _Slot:
    """One distinct kernel of the network. `seconds` covers all the groups that share it."""

    plan: Plan
    group: Group
    journal: Journal
    seconds: float = 0

    @cached_property
    def candidates(self) -> list[Kernel]:
        default = self.group.kernel(self.plan.target)
        return [replace(default, schedule=schedule) for schedule in alternatives(self.plan, self.group)]

    @cached_property
    def ratios(self) -> dict[Kernel, float]:
        """The candidates measured so far, each with its time over the default's."""
        known = {} if self.journal.is_empty else {kernel: self.journal.ratio(kernel) for kernel in self.candidates}
        return {kernel: ratio for kernel, ratio in known.items() if ratio is not None}

    @property
    def untried(self) -> Kernel | None:
        return next((kernel for kernel in self.candidates if kernel not in self.ratios), None)

    @property
    def winner(self) -> Kernel | None:
        best = min(self.ratios, key=self.ratios.__getitem__, default=None)
        return best if best and self.ratios[best] < _WORTH_KEEPING else None

    def record(self, kernel: Kernel, ratio: float) -> None:
        self.ratios[kernel] = self.journal.record(kernel, ratio)


class _Search:
    def __init__(self, trials: Trials, threads: int, on: str | None, deadline: float) -> None:
        self.trials, self.deadline, self.tried = trials, deadline, 0
        self.slots: dict[Kernel, _Slot] = {}
        for group, default, seconds in zip(trials.plan.groups, trials.defaults, trials.step_seconds, strict=True):
            if default.is_builtin:  # nothing tells whether a user's layer is the one that was measured before
                if default not in self.slots:
                    self.slots[default] = _Slot(trials.plan, group, Journal(default, threads, on))
                self.slots[default].seconds += seconds
        self._compile_seconds = 0.5

    @property
    def _spare_seconds(self) -> float:
        """What is left for compiling, if one more trial is to end in time."""
        return self.deadline - time.monotonic() - self.trials.trial_seconds

    def next_changes(self) -> Changes:
        """The best untried candidates of the kernels that cost most, each earlier try counting against its kernel."""
        changes: dict[Kernel, Kernel] = {}
        for default, slot in sorted(self.slots.items(), key=lambda item: -item[1].seconds / (1 + len(item[1].ratios))):
            if len(changes) + 1 > min(_MOST_AT_ONCE, self._spare_seconds / self._compile_seconds):
                break
            if slot.untried:
                changes[default] = slot.untried
        return changes

    def attempt(self, changes: Changes) -> None:
        """Measures `changes`. If they fail together, each half is tried alone until the culprit is found."""
        if self._spare_seconds <= 0:
            return
        try:
            begin = time.monotonic()
            self.trials.compile(changes, timeout=self._spare_seconds)
            self._compile_seconds = max((time.monotonic() - begin) / len(changes), self._compile_seconds / 2)
            ratios = self.trials.kernel_ratios(changes)
        except NetkilnError as error:
            if isinstance(error, ChildTimeoutError) and self._spare_seconds <= 0:
                return
            if len(items := list(changes.items())) > 1:
                self.attempt(dict(items[::2]))
                self.attempt(dict(items[1::2]))
                return
            ratios = dict.fromkeys(changes, REJECTED)
        for default, ratio in ratios.items():
            self.slots[default].record(changes[default], ratio)
        self.tried += len(ratios)

    def expected_gain(self) -> float:
        saved = sum(slot.seconds * (1 - slot.ratios[slot.winner]) for slot in self.slots.values() if slot.winner)
        return float(saved / self.trials.step_seconds.sum())

    def confirm(self) -> tuple[Changes, float, float]:
        """The winners that are right and win again, and a run's time without and with them."""
        winners = {default: slot.winner for default, slot in self.slots.items() if slot.winner}
        try:
            while winners and (wrong := self.trials.first_wrong(winners)):
                self.slots[wrong].record(winners.pop(wrong), REJECTED)
            # The best of many noisy measurements is partly luck.
            for default, ratio in (self.trials.kernel_ratios(winners) if winners else {}).items():
                self.slots[default].record(winners[default], ratio)
                if ratio >= 1:
                    del winners[default]
            before, after = self.trials.run_seconds(winners) if winners else (0, 0)
            if after < before:
                return winners, before, after
        except NetkilnError:  # they fail together, though none did alone
            pass
        seconds = self.trials.default_seconds()
        return {}, seconds, seconds
