"""Other inference engines, as peers to time and as references to compare with. None is needed to compile or run."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from netkiln.engines.base import Engine, Job
from netkiln.engines.litert import LiteRt
from netkiln.engines.ncnn import Ncnn
from netkiln.engines.onnx_runtime import OnnxRuntime
from netkiln.engines.open_vino import OpenVino
from netkiln.engines.opencv import OpenCv
from netkiln.errors import RunError
from netkiln.targets.runners import Array

#: A format's own engine is the first here that reads it.
PEERS: dict[str, type[Engine]] = {
    "onnxruntime": OnnxRuntime,
    "litert": LiteRt,
    "ncnn": Ncnn,
    "opencv": OpenCv,
    "openvino": OpenVino,
}


def readers(model: Path) -> list[str]:
    """The peers that read `model`, its own engine first."""
    return [name for name, engine in PEERS.items() if model.suffix.lower() in engine.suffixes]


def job_for(model: Path, inputs: dict[str, Array], outputs: list[str], threads: int = 1) -> Job:
    """`inputs` and `outputs` are those of the network that netkiln read from `model`."""
    return Job(model, inputs, outputs, threads, is_batched=model.suffix.lower() not in Ncnn.suffixes)


def check_installed(engine: type[Engine]) -> None:
    if not find_spec(engine.module.partition(".")[0]):
        raise RunError(f"it is not installed: pip install {engine.package}")


def file_for(engine: type[Engine], files: Sequence[Path]) -> Path | None:
    """The first of `files` that `engine` reads, or else a file that it reads with the same stem as one."""
    beside = [twin for file in files for suffix in engine.suffixes if (twin := file.with_suffix(suffix)).is_file()]
    return next((file for file in [*files, *beside] if file.suffix.lower() in engine.suffixes), None)
