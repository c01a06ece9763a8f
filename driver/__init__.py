"""netkiln compiles neural networks ahead of time into one small native library.

Names are imported on first use, so that `nk.load` needs only NumPy.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from netkiln.errors import BuildError as BuildError
from netkiln.errors import ModelFileError as ModelFileError
from netkiln.errors import NetkilnError as NetkilnError
from netkiln.errors import RunError as RunError
from netkiln.errors import ScheduleError as ScheduleError
from netkiln.errors import ShapeError as ShapeError

if TYPE_CHECKING:
    from netkiln.compiler import compile as compile
    from netkiln.dsl import *  # noqa: F403
    from netkiln.dsl.importers import read as read
    from netkiln.inspection import inspect as inspect
    from netkiln.photos import read_photo as read_photo
    from netkiln.quantizing.quantizer import quantize as quantize
    from netkiln.targets.model import Model as Model
    from netkiln.targets.model import load as load
    from netkiln.targets.trainer import Trainer as Trainer
    from netkiln.timing.contest import bench as bench
    from netkiln.timing.report import html_report as html_report
    from netkiln.tuning.search import tune as tune
    from netkiln.verification import verify as verify
else:
    _HOMES = {
        "bench": "timing.contest",
        "compile": "compiler",
        "html_report": "timing.report",
        "inspect": "inspection",
        "load": "targets.model",
        "Model": "targets.model",
        "quantize": "quantizing.quantizer",
        "read": "dsl.importers",
        "read_photo": "photos",
        "Trainer": "targets.trainer",
        "tune": "tuning.search",
        "verify": "verification",
    }

    def _dsl_names() -> dict[str, object]:
        return {name: value for name, value in vars(import_module("netkiln.dsl")).items() if callable(value)}

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"netkiln.{_HOMES[name]}"), name)
        # `from netkiln import module` asks here first, and must not pay for importing the DSL.
        is_layer_name = name.isidentifier() and not name.startswith("_") and not find_spec(f"netkiln.{name}")
        if is_layer_name and name in _dsl_names():
            return _dsl_names()[name]
        raise AttributeError(f"module 'netkiln' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*globals(), *_HOMES, *_dsl_names()])
