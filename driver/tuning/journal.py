"""What the tuner has measured, kept on disk for each kind of CPU, so that a later run carries on from there."""

import hashlib
import math
import statistics
from collections import defaultdict
from contextlib import suppress

from netkiln.cache import cache_folder, kernel_key
from netkiln.schedules.kernel import Kernel
from netkiln.timing.roofline import cpu_name

REJECTED = math.inf


class Journal:
    """The rivals of one default kernel. Each line of the file is a rival's key and its time over the default's."""

    def __init__(self, default: Kernel, threads: int, on: str | None = None) -> None:
        subject = f"{on or cpu_name()} {threads} {kernel_key(default)}"
        self._path = cache_folder() / hashlib.sha256(subject.encode()).hexdigest()[:32]  # so the cache's bound holds
        self._ratios: dict[str, list[float]] = defaultdict(list)
        with suppress(OSError):
            for line in self._path.read_text(errors="replace").splitlines():
                with suppress(ValueError):  # a line cut short has lost its last field
                    key, ratio, _ = line.split()
                    self._ratios[key].append(float(ratio))

    def ratio(self, rival: Kernel) -> float | None:
        """The mean of its measurements: REJECTED if it was ever wrong or crashed, None if it is untried."""
        ratios = self._ratios.get(kernel_key(rival))
        return statistics.fmean(ratios) if ratios else None

    @property
    def is_empty(self) -> bool:
        return not self._ratios

    def record(self, rival: Kernel, ratio: float) -> float:
        """Adds a measurement, and returns the mean of the rival's."""
        key = kernel_key(rival)
        self._ratios[key].append(ratio)
        with suppress(OSError):  # a read-only cache only means starting afresh next time
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{key} {ratio:.4f} .")
        return statistics.fmean(self._ratios[key])
