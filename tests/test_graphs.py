import graphs
import pytest


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed):
    graphs.check_seed(seed)
