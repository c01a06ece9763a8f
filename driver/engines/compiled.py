"""netkiln itself, called as a Python user calls it."""

from netkiln.engines.base import Engine, Job
from netkiln.targets.model import load
from netkiln.targets.runners import Array, runs_natively


class Compiled(Engine):
    module = package = "netkiln"

    def __init__(self, job: Job) -> None:
        self.model, self.inputs = load(job.path, job.threads, on=job.on), job.inputs
        self.is_native = runs_natively(self.model.manifest.machine, job.on)

    def run(self) -> list[Array]:
        return list(self.model.run(self.inputs).values())
