"""A MODEL that is already built. Running one needs none of the compiler."""

import os
from pathlib import Path

from netkiln.errors import NetkilnError
from netkiln.targets.manifest import read_manifest


def build_folder(model: object, shapes: object, outputs: object, target: str, schedule: object) -> Path | None:
    """The folder, if `model` is a build. The other arguments are what was asked of it, which must then be nothing."""
    if not isinstance(model, str | os.PathLike) or not Path(model).is_dir():
        return None
    read_manifest(Path(model))
    if shapes or outputs or (target, schedule) != ("host", "default"):
        raise NetkilnError(f"{model} is already built, so its shapes, outputs, target and schedule cannot change")
    return Path(model)
