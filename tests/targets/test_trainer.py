"""Training builds, against SGD in NumPy with float64 finite differences."""

import subprocess

import numpy as np
import pytest
import reference
import safetensors.numpy
from allocations import COUNT_ALLOCATIONS, WRAP_ALLOCATORS
from support import assert_matches, normal, run

import netkiln as nk
from netkiln.targets.manifest import read_manifest

WEIGHTS = {
    "conv.weights": normal(5, 2, 3, 3) / 4,
    "norm.weights": 1 + normal(5) / 4,
    "norm.bias": normal(5, seed=1) / 4,
    "mixer": normal(5, 5, 1, 1) / 3,
    "logits.weights": normal(3, 20) / 4,
    "logits.bias": np.zeros(3, "float32"),
}
MEAN, VARIANCE, SCALE = normal(5, seed=2) / 4, 1 + normal(5, seed=3) ** 2, np.float32([[[0.5]], [[2]]])
SETTINGS = {"learning_rate": 0.05, "momentum": 0.9, "weight_decay": 0.01}


def network(batch=4):
    kernel, gamma, beta, mixer, weights, bias = WEIGHTS.values()
    net = nk.Network("small")
    x = nk.conv(net.input("image", (batch, 2, 4, 4)) * SCALE, kernel, padding=1, name="conv")
    x = nk.relu(nk.batch_norm(x, gamma, beta, MEAN, VARIANCE, name="norm"))
    x = nk.max_pool(x + nk.conv(nk.conv(x, net.constant(mixer, name="mixer"), activation="tanh"), mixer), 2)
    net.output("logits", nk.dense(x, weights, bias))
    return net


def logits(image, kernel, gamma, beta, mixer, weights, bias):
    x = np.moveaxis(reference.conv(image * SCALE, kernel, pads=1), 1, -1)
    x = np.moveaxis(np.maximum((x - MEAN) / np.sqrt(VARIANCE + 1e-5) * gamma + beta, 0), -1, 1)
    x = x + np.einsum("oi,nihw->nohw", mixer[..., 0, 0], np.tanh(np.einsum("oi,nihw->nohw", mixer[..., 0, 0], x)))
    return x.reshape(-1, 5, 2, 2, 2, 2).max((3, 5)).reshape(-1, 20) @ weights.T + bias


def loss_and_gradients(weights, image, labels):
    def loss(*arrays):
        return -np.log(reference.softmax(logits(image, *arrays))[range(len(labels)), labels]).mean()

    gradients = reference.differences(loss, weights.values())
    return loss(*weights.values()), dict(zip(weights, gradients, strict=True))


def batch(number):
    return normal(4, 2, 4, 4, seed=number), np.random.default_rng(number).integers(3, size=4, dtype="int32")


def assert_all_match(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_matches(actual[name], expected[name], name)


def snapshot(trainer, tmp_path):
    trainer.save(tmp_path / "snapshot")
    return (tmp_path / "snapshot").read_bytes()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return nk.compile(network(), out=tmp_path_factory.mktemp("small"), memory="train", loss="cross_entropy")


@pytest.fixture
def trainer(folder):
    return nk.load(folder, threads=2)


def test_ten_steps_follow_pytorchs_rule(trainer, folder):
    weights, velocity = dict(WEIGHTS), dict.fromkeys(WEIGHTS, 0)
    for step, momentum in enumerate([0.9] * 4 + [0] + [0.5] * 5):
        loss, gradients = loss_and_gradients(weights, *batch(step))
        assert trainer.train_step(*batch(step), **SETTINGS | {"momentum": momentum}) == pytest.approx(loss, 1e-4)
        for name in weights:
            change = gradients[name] + SETTINGS["weight_decay"] * weights[name]
            if momentum:
                change = velocity[name] = momentum * velocity[name] + change
            weights[name] = weights[name] - SETTINGS["learning_rate"] * change
    assert_all_match(trainer.weights(), weights)

    image = batch(99)[0]
    assert_matches(trainer(image), logits(image, *weights.values()))
    assert_matches(nk.load(folder)(image), logits(image, *WEIGHTS.values()), "another instance")
    ordinary = nk.with_weights(net := network(batch=1), trainer.weights())
    assert_matches(run(ordinary, {"image": image[:1]})["logits"], logits(image[:1], *weights.values()))
    assert_matches(run(net, {"image": image[:1]})["logits"], logits(image[:1], *WEIGHTS.values()), "the original")


def test_gradients_are_summed_until_an_update(trainer):
    weights = WEIGHTS
    for _ in range(2):
        parts = [loss_and_gradients(weights, *batch(number)) for number in range(2)]
        for number, (loss, _) in enumerate(parts):
            assert trainer.accumulate({"image": batch(number)[0]}, batch(number)[1].tolist()) == pytest.approx(
                loss, 1e-4
            )
        total = {name: parts[0][1][name] + parts[1][1][name] for name in weights}
        assert_all_match(trainer.gradients(), total)
        with pytest.raises(nk.RunError, match="call update first"):
            trainer.train_step(*batch(0), **SETTINGS)
        trainer.update(learning_rate=0.1)
        weights = {name: weights[name] - 0.1 * total[name] for name in weights}
        assert_all_match(trainer.weights(), weights)
        assert not any(sums.any() for sums in trainer.gradients().values())
        with pytest.raises(nk.RunError, match="call accumulate first"):
            trainer.update(learning_rate=0.1)


def test_a_refused_batch_changes_nothing(trainer, tmp_path):
    image, labels = batch(0)
    faults = [(image, [0, 1, 2, label], "label") for label in (3, -1, 2**32)]
    faults += [(np.where(image > 1, np.float32(x), image), labels, "not finite") for x in (np.nan, -np.inf, 3e38)]
    faults += [(image[:2], labels, r"'image' must be float32 \(4, 2, 4, 4\)"), (image, labels / 2, "must be int32")]
    faults += [({"photo": image}, labels, r"inputs \['image'\]")]
    trainer.train_step(image, labels, **SETTINGS)
    before = snapshot(trainer, tmp_path)
    for *arguments, message in faults:
        with pytest.raises(nk.RunError, match=message):
            trainer.train_step(*arguments, **SETTINGS)
    for name, value in (("learning_rate", np.nan), ("momentum", -1), ("weight_decay", np.inf), ("momentum", "0.9")):
        with pytest.raises(nk.RunError, match=r"must be (finite|a number)"):
            trainer.train_step(image, labels, **SETTINGS | {name: value})
    with pytest.raises(nk.RunError, match="takes a dict"):
        trainer.run({"image": image, "targets": labels})
    assert snapshot(trainer, tmp_path) == before

    trainer.accumulate(image, labels)
    before = snapshot(trainer, tmp_path)
    for *arguments, message in faults:
        with pytest.raises(nk.RunError, match=message):
            trainer.accumulate(*arguments)
    assert snapshot(trainer, tmp_path) == before


def test_training_resumes_exactly_from_a_checkpoint(trainer, folder, tmp_path):
    trainer.train_step(*batch(0), **SETTINGS)
    trainer.accumulate(*batch(1))
    trainer.save(path := tmp_path / "état.safetensors")
    image = batch(5)[0]
    expected = logits(image, *(safetensors.numpy.load_file(path)[name] for name in WEIGHTS))
    assert_matches(run(nk.with_weights(network(), path), {"image": image})["logits"], expected)

    (resumed := nk.load(folder)).load(path)
    for model in (trainer, resumed):
        model.update(**SETTINGS)
    np.testing.assert_equal(resumed.weights(), trainer.weights())
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_a_bad_checkpoint_is_refused(trainer, tmp_path):
    good = snapshot(trainer, tmp_path)
    arrays, version = safetensors.numpy.load(good), {"netkiln_checkpoint": "1"}
    files = {
        "cannot read": good[:-5],
        "is not a checkpoint": safetensors.numpy.save(arrays),
        "format version 2": safetensors.numpy.save(arrays, {"netkiln_checkpoint": "2"}),
        "holds 'more'": safetensors.numpy.save(arrays | {"more": normal(2)}, version),
        r"'mixer' is float32 \(2,\)": safetensors.numpy.save(arrays | {"mixer": normal(2)}, version),
        "'mixer' is not finite": safetensors.numpy.save(arrays | {"mixer": arrays["mixer"] * np.nan}, version),
    }
    for message, content in files.items():
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(nk.ModelFileError, match=message):
            trainer.load(tmp_path / "bad")
    assert snapshot(trainer, tmp_path) == good


def test_a_failed_save_keeps_the_old_checkpoint(trainer, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    old = snapshot(trainer, tmp_path)
    trainer.train_step(*batch(0), **SETTINGS)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(nk.NetkilnError, match="No space left"):
        trainer.save(tmp_path / "snapshot")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"snapshot": old}


def test_frozen_layers_are_fused_and_have_no_gradients(tmp_path):
    trainer = nk.load(nk.compile(network(), out=tmp_path, memory="train", loss="mse", trainable=["logits"]))
    image, targets = batch(0)[0], normal(4, 3)
    *frozen, weights, bias = WEIGHTS.values()

    def loss(*head):
        return ((logits(image, *frozen, *head) - targets) ** 2).mean()

    assert trainer.accumulate(image, targets) == pytest.approx(loss(weights, bias), 1e-4)
    expected = dict(zip(["logits.weights", "logits.bias"], reference.differences(loss, [weights, bias]), strict=True))
    assert_all_match(trainer.gradients(), expected)
    entries = read_manifest(tmp_path).entries
    layers = [layer for step in entries[1].steps[trainer.level] for layer in step.layers]
    assert layers.count("conv") == 3
    assert not {"multiply_add", "unpool", "filter_gradient"} & set(layers)


def test_cross_entropy_for_each_pixel_with_several_inputs(tmp_path):
    net, kernel = nk.Network("segments"), normal(2, 3, 2, 2)
    inputs = {"left": normal(2, 2, 3, 2), "right": normal(2, 2, 3, 2, seed=1)}
    x = nk.multiply(*(net.input(name, array.shape) for name, array in inputs.items()))
    net.output("up", nk.conv_transpose(x, kernel, stride=2))
    labels = np.random.default_rng(0).integers(3, size=(2, 6, 4))

    def loss(kernel):
        scores = np.einsum("nihw,ioyx->nohywx", inputs["left"] * inputs["right"], kernel).reshape(2, 3, 6, 4)
        return -np.log(np.take_along_axis(reference.softmax(scores, 1), labels[:, None], 1)).mean()

    trainer = nk.load(nk.compile(net, out=tmp_path, memory="train", loss="cross_entropy"))
    assert trainer.accumulate(inputs, labels) == pytest.approx(loss(kernel), 1e-4)
    assert_all_match(trainer.gradients(), {"up.weights": next(reference.differences(loss, [kernel]))})


def test_c_trains_without_allocating(trainer, folder, c_program):
    source = f"""
        #include <stdio.h>
        #include "small.h"
        static float image[SMALL_IMAGE_COUNT], logits[SMALL_LOGITS_COUNT], state[SMALL_GET_STATE_STATE_COUNT], loss;
        static int32_t labels[4], bad[4] = {{3}};
        {COUNT_ALLOCATIONS}
        int main(void) {{
            small_t *net, *heir;
            if (!fread(image, sizeof image, 1, stdin) || !fread(labels, sizeof labels, 1, stdin)) return 1;
            if (small_create(&net, 2) || small_create(&heir, 1) || !calls) return 2;
            calls = 0;
            if (small_train_step(net, image, labels, 0.05f, 0.9f, 0.01f, &loss)) return 3;
            if (!small_train_step(net, image, bad, 0.05f, 0.9f, 0.01f, &loss)) return 4;
            if (small_get_state(net, state) || small_set_state(heir, state)) return 5;
            if (small_accumulate(heir, image, labels, &loss) || small_update(heir, 0.05f, 0.9f, 0.01f)) return 6;
            return small_run(heir, image, logits) || calls || !fwrite(logits, sizeof logits, 1, stdout);
        }}
    """
    program = c_program(folder, source, "libsmall.a", *WRAP_ALLOCATORS)
    image, labels = batch(0)
    answer = subprocess.check_output([program], input=image.tobytes() + labels.tobytes())
    for _ in range(2):
        trainer.train_step(image, labels, **SETTINGS)
    assert_matches(np.frombuffer(answer, "float32").reshape(4, 3), logits(image, *trainer.weights().values()))


def test_arm64_continues_this_machines_training(trainer, tmp_path, need_emulator):
    need_emulator("arm64-linux")
    emulated = nk.load(nk.compile(network(), "arm64-linux", tmp_path, memory="train", loss="cross_entropy"), threads=2)
    trainer.train_step(*batch(0), **SETTINGS)
    trainer.save(tmp_path / "checkpoint")
    emulated.load(tmp_path / "checkpoint")
    with pytest.raises(nk.RunError, match="not finite"):
        emulated.train_step(batch(0)[0] * np.nan, batch(0)[1], **SETTINGS)
    for step in range(1, 6):
        loss = trainer.train_step(*batch(step), **SETTINGS)
        assert emulated.train_step(*batch(step), **SETTINGS) == pytest.approx(loss, 1e-4)
    assert_all_match(emulated.weights(), trainer.weights())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cuda"}, r"'cuda' cannot train"),
        ({"loss": None}, "loss must be 'cross_entropy' or 'mse'"),
        ({"memory": "pool"}, "need memory='train'"),
        ({"max_batch": 2}, "default max_batch"),
        ({"trainable": ["logit"]}, "no layer named 'logit'; did you mean 'logits'"),
        ({"trainable": ["max_pool_1"]}, "'max_pool_1' has no float32 weights"),
        ({"trainable": "logits"}, "takes a list"),
        ({"trainable": []}, "no float32 weights"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(nk.NetkilnError, match=message):
        nk.compile(network(), out=tmp_path, **{"memory": "train", "loss": "cross_entropy"} | options)
