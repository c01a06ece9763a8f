import graphs
import pytest


@pytest.mark.parametrize("seed", [*range(12), 226, 376, 1695, *range(graphs.LATER_SEEDS, graphs.LATER_SEEDS + 16)])
def test_random_graph(seed, capfd):
    graphs.check_seed(seed)
    assert capfd.readouterr() == ("", ""), "Halide printed a warning"
