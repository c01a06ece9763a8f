import graphs
import pytest

SLICES = [first + count for first in (0, graphs.LATER_SEEDS, graphs.WIDE_SEEDS) for count in range(12)]


@pytest.mark.parametrize("seed", [*SLICES, 226, 376, 1695])
def test_random_graph(seed, capfd):
    graphs.check_seed(seed)
    assert capfd.readouterr() == ("", ""), "Halide printed a warning"
