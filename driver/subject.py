"""What MODEL stands for: a model file, or a Network in a Python file or in memory."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from netkiln.dsl import archive
from netkiln.dsl.importers import read
from netkiln.dsl.network import Network
from netkiln.errors import ModelFileError, NetkilnError
from netkiln.targets.catalog import find_target, target_for
from netkiln.targets.description import Target
from netkiln.targets.manifest import Port
from netkiln.targets.runners import is_remote
from netkiln.targets.runners.places import remote_machine

ModelLike: TypeAlias = Network | str | os.PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Subject:
    """A network, and the file that other engines can read it from, if there is one."""

    network: Network
    file: Path | None = None

    @property
    def inputs(self) -> list[Port]:
        return [Port(name, list(tensor.shape), tensor.dtype.name) for name, tensor in self.network.inputs.items()]


def target_on(name: str, on: str | None) -> Target:
    """On another machine, "host" is that machine. On an emulated CPU, it is any CPU of this machine's kind."""
    if name != "host" or on is None:
        return find_target(name)
    return target_for(remote_machine(on) if is_remote(on) else find_target(name).machine)


def open_subject(model: ModelLike, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Subject:
    """`model` is a Network, a model file, or "file.py:name" for a Network or a function that returns one."""
    if isinstance(model, Network):
        net = model
    elif script := re.fullmatch(r"(.+\.py)(?::(\w+))?", os.fspath(model), re.IGNORECASE):
        net = _from_script(Path(script[1]), script[2])
    elif Path(model).is_dir():
        raise ModelFileError(f"{model} is a folder, but this needs the model itself")
    else:
        is_ours = Path(model).suffix.lower() == archive.SUFFIX
        return Subject(read(model, shapes, outputs or None), None if is_ours else Path(model))
    if shapes:
        raise NetkilnError(f"network {net.name!r} is written in Python, so its shapes are set there")
    return Subject(net.cut(outputs))


def _from_script(path: Path, name: str | None) -> Network:
    if not path.is_file():
        raise ModelFileError(f"{path} does not exist")
    if name is None:
        raise ModelFileError(f"say which Network of {path} to use, as {path}:NAME")
    sys.path.insert(0, folder := str(path.resolve().parent))  # as `python file.py` would
    try:
        names = runpy.run_path(str(path))
        if name not in names:
            raise ModelFileError(f"{path} defines nothing named {name!r}")
        net = names[name]() if callable(names[name]) else names[name]
    except NetkilnError:
        raise
    except Exception as error:
        lines = [f":{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__) if frame[0] == str(path)]
        raise ModelFileError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(net, Network):
        raise ModelFileError(f"{path}:{name} gives a {type(net).__name__}, not a Network")
    return net
