import graphs
import pytest


@pytest.mark.parametrize("seed", [*range(24), 226, 376, 1695])
def test_random_graph(seed, capfd):
    graphs.check_seed(seed)
    assert capfd.readouterr() == ("", ""), "Halide printed a warning"
