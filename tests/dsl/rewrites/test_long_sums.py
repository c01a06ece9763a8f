"""Statistics of large, mostly flat maps, where a single running total drifts."""

import numpy as np
import reference
from support import check, normal

import netkiln as nk


def test_long_sums_stay_accurate():
    image, weights = np.full((1, 3, 768, 768), 0.7, "float32"), normal(8, 3, 1, 1)
    image[..., :200, :200] = normal(3, 200, 200)

    def layers(x):
        y = nk.conv(x, weights)
        rows = nk.reshape(y, (8, -1))
        return [
            nk.global_average_pool(y),
            nk.instance_norm(y),
            nk.reduce_sum(rows, 1),
            nk.rms_norm(rows),
            nk.reduce_max(y),
        ]

    def expected(x):
        y = reference.conv(x, weights)
        rows, mean = y.reshape(8, -1), y.mean((2, 3), keepdims=True)
        standard = (y - mean) / np.sqrt(y.var((2, 3), keepdims=True) + 1e-5)
        return [mean, standard, rows.sum(1), rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-5), y.max()]

    check(layers, expected, image)


def test_a_prime_number_of_terms():
    check(nk.reduce_mean, np.mean, normal(10007) + 1)
