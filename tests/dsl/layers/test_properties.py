"""Random configurations against NumPy in float64. NETKILN_TEST_EXAMPLES sets how many."""

import configurations
import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from support import check, normal


@pytest.mark.parametrize("kind", ["conv", "pool", "dense"])
@given(seed=st.integers(0, 2**32))
def test_one_layer(kind, seed):
    rng = np.random.default_rng(seed)
    shape = configurations.image_shape(rng)
    cases = [getattr(configurations, kind)(rng, shape) for _ in range(2)]
    note([case.description for case in cases])
    check(lambda x: [case.layer(x) for case in cases], lambda x: [case.expected(x) for case in cases], normal(*shape))


@given(seed=st.integers(0, 2**32))
def test_windows_in_sequence(seed):
    """Inner layers meet padded layouts and fused chains, which a network's first and last do not."""
    rng = np.random.default_rng(seed)
    values = image = normal(*configurations.image_shape(rng))
    cases = []
    for _ in range(4):
        cases.append((configurations.conv if rng.random() < 0.75 else configurations.pool)(rng, values.shape))
        values = cases[-1].expected(values.astype("float64"))
    note([case.description for case in cases])

    def layers(x):
        for case in cases:
            x = case.layer(x)
        return x

    check(layers, lambda _: values, image)
