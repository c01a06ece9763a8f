"""Attention in blocks of queries, and products that only look like it."""

import numpy as np
import pytest
import reference
from support import check, network, normal

import netkiln as nk
from netkiln.dsl.rewrites import attention

KEYS, VALUES = normal(2, 1, 8, 50), normal(3, 50, 12)
MASK = np.where(np.tri(37, 50, dtype=bool), 0, -np.inf).astype("float32")


def small_blocks(monkeypatch, size):
    monkeypatch.setattr(attention, "_MOST_BYTES", 30_000)
    monkeypatch.setattr(attention, "_BLOCK_BYTES", size)


def softmaxes(function, *arrays):
    return sum("softmax" in group.kinds for group in nk.inspect(network(function, *arrays)[0]).plan.groups)


@pytest.mark.parametrize(("size", "blocks"), [(2_000, 24), (16_000, 4), (25_000, 2)])
def test_blocks_of_rows_heads_and_items(monkeypatch, size, blocks):
    def layers(softmax):
        return lambda q, k, v, bias: softmax(bias + q @ k * 0.3 + MASK) @ v

    small_blocks(monkeypatch, size)
    arrays = normal(2, 3, 37, 8), KEYS, VALUES, normal(3, 1, 50)
    assert softmaxes(layers(nk.softmax), *arrays) == blocks
    check(layers(nk.softmax), layers(reference.softmax), *arrays)


def test_scores_that_are_needed_whole_stay_whole(monkeypatch):
    def layers(softmax):
        def function(q, k, v):
            shown = softmax(q @ k)
            return [softmax(q @ k, -2) @ v, shown @ v, shown]

        return function

    small_blocks(monkeypatch, 2_000)
    arrays = normal(2, 3, 37, 8), KEYS, VALUES
    assert softmaxes(layers(nk.softmax), *arrays) == 2
    check(layers(nk.softmax), layers(reference.softmax), *arrays)
