import numpy as np
import pytest
from support import normal

import netkiln as nk
from netkiln.dsl.training.parameters import trained_constants


def network():
    net, ones, zeros = nk.Network("mixed"), np.ones(4, "float32"), np.zeros(4, "float32")
    x = (net.input("image", (2, 3, 4, 4)) - normal(3, 1, 1)) * 0.5
    x = nk.conv(x, normal(4, 3, 1, 1), activation="relu", name="stem")
    x = nk.batch_norm(x, ones, zeros, zeros, ones, name="norm")
    x = nk.conv_transpose(x, normal(4, 4, 2, 2), normal(4), stride=2, name="up")
    x = nk.layer_norm(nk.add(x, normal(8, 8), name="mask"), normal(8), normal(8, seed=1), name="tidy")
    net.output("y", nk.add(nk.matmul(x, normal(8, 5), name="project"), normal(5)))
    return net


def test_by_default_weights_train_but_statistics_masks_and_absent_biases_do_not():
    pairs = [f"{layer}.{role}" for layer in ("norm", "up", "tidy") for role in ("weights", "bias")]
    assert list(trained_constants(network(), None)) == ["stem.weights", *pairs, "project.weights", "y.bias"]


def test_trainable_names_layers_or_their_weights():
    chosen = trained_constants(network(), ["stem", "norm.bias", "mask"])
    assert list(chosen) == ["stem.weights", "norm.bias", "mask.bias"]


def test_new_weights_reach_batch_norm_but_not_statistics_that_were_the_same_array():
    net = nk.with_weights(network(), {"norm.weights": np.full(4, 9), "norm.bias": np.full(4, 2)})
    _, factor, shift = net["norm"].inputs
    np.testing.assert_allclose([factor.value.ravel(), shift.value.ravel()], [[9] * 4, [2] * 4], rtol=1e-5)


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(nk.NetkilnError, match=r"no weights named 'stem.weight'; did you mean 'stem.weights'"):
        nk.with_weights(network(), {"stem.weight": 0})
    with pytest.raises(nk.NetkilnError, match=r"must have shape \(4,\), not \(5,\)"):
        nk.with_weights(network(), {"up.bias": normal(5)})


def test_cross_entropy_refuses_probabilities():
    net = network()
    with pytest.raises(nk.NetkilnError, match="end the network before the softmax"):
        nk.compile(net.copy({"scores": nk.softmax(net["y"], 1)}), memory="train", loss="cross_entropy")
