"""Fuzzes `nk.read` with atheris. A damaged model must be read or refused, quickly and in little memory.

python tests/fuzzing.py [SECONDS [SEED]]      guided by coverage; the models that fail go to build/fuzzing
python tests/fuzzing.py --slice COUNT [SEED]  that many seeded mutations, which needs no atheris
python tests/fuzzing.py --deep COUNT [SEED]   the same, but what is read must also be planned, and stay within bounds

It starts from the models of the importers' tests and ONNX's conformance cases, which cover every operator.
"""

import math
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import halide as hl
import numpy as np
import onnx
import pytest

IS_DEEP = "--deep" in sys.argv
IS_SLICE = IS_DEEP or "--slice" in sys.argv
if not IS_SLICE:
    import atheris

with nullcontext() if IS_SLICE else atheris.instrument_imports(include=["netkiln"]):
    import netkiln as nk
    from netkiln.dsl.archive import write_archive
    from netkiln.dsl.importers import caffe, ncnn, tflite  # noqa: F401
    from netkiln.dsl.importers import onnx as _  # noqa: F401
    from netkiln.dsl.layer import Source, coordinates, instantiate
    from netkiln.dsl.types import HALIDE_TYPES, MAX_ELEMENTS

TESTS = Path(__file__).parent / "dsl/importers"
SOURCES = [
    "test_ncnn_layers.py",
    "test_caffe_layers.py",
    "test_tflite_operators.py",
    "onnx/test_operators.py",
    "test_quantized.py",
]

FAILURES = Path("build/fuzzing")
MOST_CPU_SECONDS, MOST_MORE_BYTES, LARGEST_FILE = 2, 2**29, 20_000
MOST_CHECKED_WORK = 10**6
INTEGERS = [0, 1, 2, 3, 5, -1, -2, -233, 100, 20_000, 2**30 + 1, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e4, 1e9, 3e38, np.inf, np.nan]
NUMBER = re.compile(rb"(?<![\w.])-?\d+(\.\d+)?")


class Model(NamedTuple):
    """The contents of its files by suffix, starting with the one that is named, and the arguments for `nk.read`."""

    files: dict
    shapes: dict | None


def seed_models():
    """Runs the tests as far as their first `nk.read`."""
    models, read = [], nk.read

    def keep(path, shapes=None, *_, **options):
        paths = [path, *(other for other in path.parent.glob(f"{path.stem}.*") if other != path)]
        if all(file.stat().st_size < LARGEST_FILE for file in paths):
            models.append(Model({file.suffix: file.read_bytes() for file in paths}, shapes))
            if path.suffix == ".param" and (table := calibration_table(path)):
                models.append(Model(models[-1].files | {".table": table}, shapes))
            if path.suffix == ".prototxt" or len(models) % 7 == 0:
                with suppress(nk.NetkilnError):
                    write_archive(read(path, shapes), archive := path.with_name("archive.nkq"))
                    models.append(Model({".nkq": archive.read_bytes()}, None))
        pytest.skip()

    with pytest.MonkeyPatch.context() as patch, redirect_stdout(None):
        patch.setattr(nk, "read", keep, raising=False)
        pytest.main(
            ["-p", "no:terminal", "-o", "addopts=--import-mode=importlib", *(str(TESTS / name) for name in SOURCES)]
        )
        from conformance import CASES, read_case

        for name in [name for name in CASES if "expanded" not in name][:: 5 if IS_SLICE else 1]:
            with suppress(pytest.skip.Exception):
                read_case(name)
    return models


def calibration_table(param):
    """Scales for each plain convolution and fully connected layer of a float model."""
    layers = re.findall(r"^(?:Convolution|InnerProduct) +(\S+) .*? 0=(\d+)", param.read_text(), re.MULTILINE)
    return "".join(f"{name}_param_0 {'90.5 ' * int(count)}\n{name} 20.0\n" for name, count in layers).encode()


def mutated(suffix, data, rng):
    """Changes one value, and keeps the file well formed."""
    if suffix in (".param", ".prototxt", ".table"):
        return _text_mutated(data, rng)
    if suffix == ".onnx":
        return _onnx_mutated(data, rng)
    if suffix == ".nkq":  # the length of a text, the text, then the arrays
        end = 8 + int.from_bytes(data[:8], "little")
        text = _text_mutated(data[8:end], rng)
        return len(text).to_bytes(8, "little") + text + data[end:]
    start = 4 * rng.randrange(len(data) // 4 + 1)
    word = struct.pack("<i", rng.choice(INTEGERS)) if rng.random() < 0.8 else struct.pack("<f", rng.choice(REALS))
    return data[:start] + word + data[start + 4 :]


def _text_mutated(text, rng):
    value = str(rng.choice(INTEGERS + REALS)).encode()
    if (numbers := list(NUMBER.finditer(text))) and rng.random() < 0.7:
        number = rng.choice(numbers[len(numbers) // 2 :] if rng.random() < 0.7 else numbers)
        return text[: number.start()] + value + text[number.end() :]
    if text.startswith(b"7767517"):
        kind = (text.strip().splitlines()[-1].split() or [b""])[0].decode(errors="replace")
        ids = np.hstack([0, *getattr(ncnn.OPERATORS.declarations.get(kind), "ids", {}).values()])
        return b"%s %d=%s" % (text.rstrip(), rng.choice(ids), value)
    words = text.split(b" ")
    words[rng.randrange(len(words))] = rng.choice([b"", value, b"[]", b"{}", b'""', rng.choice(words)])
    return b" ".join(words)


def _onnx_mutated(data, rng):
    try:
        model = onnx.ModelProto.FromString(data)
        node = rng.choice(model.graph.node)
        small = [t for t in model.graph.initializer if t.name in node.input and len(t.raw_data) <= 64]
        part = rng.choice([*node.attribute, *small, *small, node, rng.choice(model.graph.input)])
        if part is node:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *node.input])
        elif isinstance(part, onnx.ValueInfoProto):
            rng.choice(part.type.tensor_type.shape.dim).dim_value = rng.choice(INTEGERS)
        elif isinstance(part, onnx.TensorProto):
            values = onnx.numpy_helper.to_array(part).copy()
            values.flat[rng.randrange(values.size)] = rng.choice(REALS if values.dtype.kind == "f" else INTEGERS)
            part.CopyFrom(onnx.numpy_helper.from_array(values, part.name))
        elif part.ints:
            part.ints[rng.randrange(len(part.ints))] = rng.choice(INTEGERS)
        else:
            part.i, part.f = rng.choice(INTEGERS), rng.choice(REALS)
        return model.SerializeToString()
    except Exception:  # it was past parsing already, or lacks that part
        return data


@cache
def check_bounds(layer, output, inputs):
    """Runs a layer on ones, with a test on every index that it reads."""

    def source(tensor):
        def load(index):
            value = hl.cast(HALIDE_TYPES[tensor.dtype], 1)
            for at, extent in zip(index, tensor.shape, strict=True):
                value = hl.require((at >= 0) & (at < extent), value)
            return value

        return Source(tensor, load)

    value, steps = instantiate(layer, output, [*map(source, inputs)])
    result = hl.Func()
    result[coordinates(output.rank)] = value
    for step in steps:
        step.compute_root()
    host = hl.get_host_target()
    result.realize(
        output.shape, host if layer.has_schedule else host.with_feature(hl.TargetFeature.CheckUnsafePromises)
    )


def check_network(net):
    if net.operations + sum(tensor.type.size for tensor in net.tensors()) < MOST_CHECKED_WORK:
        for tensor in net.layers():
            check_bounds(tensor.layer, tensor.type, tuple(source.type for source in tensor.inputs))
        plan = nk.inspect(net).plan
        for group in plan.groups:
            lower(group.kernel(plan.target))


lower = cache(lambda kernel: kernel.lower("kernel") and None)


class Trials:
    """Counts the outcomes, and keeps the first model to fail in each way."""

    def __init__(self):
        self.outcomes, self.faults = Counter(), Counter()
        self.folder = tempfile.TemporaryDirectory()
        signal.signal(signal.SIGPROF, self._time_out)
        warnings.simplefilter("error", RuntimeWarning)
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_MORE_BYTES,) * 2)

    def read(self, model, suffix, data):
        paths = [Path(self.folder.name, f"model{key}") for key in model.files]
        for path in paths:
            path.write_bytes(data if path.suffix == suffix else model.files[path.suffix])
        table = next((path for path in paths if path.suffix == ".table"), None)
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        try:
            net = nk.read(paths[0], model.shapes, table=table)
            if IS_DEEP:
                signal.setitimer(signal.ITIMER_PROF, 10 * MOST_CPU_SECONDS)
                check_network(net)
            self.outcomes[f"{suffix} read"] += 1
        except nk.NetkilnError as error:
            self.outcomes[f"{suffix} refused"] += 1
            while error.__cause__:
                error = error.__cause__
            # An array that is within the limits may not fit under the cap, but no other should be asked for.
            if isinstance(error, MemoryError) and math.prod(getattr(error, "shape", [math.inf])) > MAX_ELEMENTS:
                self._keep(error, paths, model.shapes)
        except Exception as error:
            self._keep(error, paths, model.shapes)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def report(self):
        print(dict(sorted(self.outcomes.items())), *self.faults.items(), sep="\n", flush=True)
        return bool(self.faults)

    def _keep(self, error, paths, shapes):
        frames = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in frames if re.search("/(dsl|schedules)/", frame.filename)] or frames
        fault = f"{type(error).__name__}-{paths[0].suffix[1:]}-{Path(frames[-1].filename).stem}-{frames[-1].lineno}"
        if not self.faults[fault]:
            (folder := FAILURES / fault).mkdir(parents=True, exist_ok=True)
            (folder / "error.txt").write_text(f"{shapes}\n{''.join(traceback.format_exception(error))}")
            for path in paths:
                shutil.copy(path, folder)
        self.faults[fault] += 1

    @staticmethod
    def _time_out(*_):
        raise TimeoutError


def run_slice(files, count, seed=0):
    trials, rng = Trials(), random.Random(seed)
    for model, suffix in rng.choices(files, k=count):
        trials.read(model, suffix, mutated(suffix, model.files[suffix], rng))
    sys.exit(trials.report())


def run_guided(files, seconds=60, seed=1):
    """A fuzzer's input is the number of a file, in two bytes, and then its contents."""

    def unpacked(data):
        return *files[int.from_bytes(data[:2]) % len(files)], data[2:]

    def mutate(data, most, seed):
        rng, (_, suffix, contents) = random.Random(seed), unpacked(data)
        changed = mutated(suffix, contents, rng) if rng.random() < 0.7 else atheris.Mutate(contents, len(contents) + 64)
        return (data[:2] + changed)[:most]

    def attempt(data):
        trials.read(*unpacked(data))
        if time.process_time() > deadline:
            shutil.rmtree(corpus)
            trials.folder.cleanup()
            os._exit(trials.report())  # libFuzzer never returns

    corpus = Path(tempfile.mkdtemp())
    for number, (model, suffix) in enumerate(files):
        (corpus / str(number)).write_bytes(number.to_bytes(2) + model.files[suffix])
    FAILURES.mkdir(parents=True, exist_ok=True)
    options = [f"-seed={seed}", f"-max_len={LARGEST_FILE}", f"-artifact_prefix={FAILURES}/", "-timeout=30"]
    atheris.Setup([sys.argv[0], str(corpus), "-verbosity=0", *options], attempt, custom_mutator=mutate)
    trials, deadline = Trials(), time.process_time() + seconds
    atheris.Fuzz()


if __name__ == "__main__":
    FILES = [(model, suffix) for model in seed_models() for suffix, data in model.files.items() if data]
    print(Counter(suffix for _, suffix in FILES))
    run_slice(FILES, *map(int, sys.argv[2:])) if IS_SLICE else run_guided(FILES, *map(int, sys.argv[1:]))
