"""A slice of ONNX's own cases. `python tests/conformance.py` runs them all."""

import conformance
import pytest

import netkiln as nk

SLICE = list(conformance.CASES)[::7]


@pytest.mark.parametrize("part", range(2))
def test_a_slice_passes_or_is_refused(part):
    results = list(conformance.verdicts(SLICE[part::2]))
    assert [result for result in results if result[1] in ("wrong", "crashed")] == []
    assert sum(verdict == "passed" for _, verdict, _ in results) > len(results) / 2


def test_every_case_is_read_or_refused():
    def is_read(name):
        try:
            return bool(conformance.read_case(name))
        except nk.NetkilnError:
            return False

    assert len(conformance.CASES) == 1882
    assert sum(map(is_read, conformance.CASES)) >= 1200
