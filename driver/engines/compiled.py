"""netkiln itself, called as a Python user calls it."""

from netkiln.engines.base import Engine, Job
from netkiln.targets.model import load
from netkiln.targets.runners import Array


class Compiled(Engine):
    module = package = "netkiln"

    def __init__(self, job: Job) -> None:
        self.model, self.inputs = load(job.path, job.threads), job.inputs

    def run(self) -> list[Array]:
        return list(self.model.run(self.inputs).values())
