"""PyTorch's side of the comparison, in eager mode."""

import torch
from networks import NETWORKS, SETTINGS, batches, initial
from torch.nn import functional


class Layers:
    sigmoid, tanh = staticmethod(torch.sigmoid), staticmethod(torch.tanh)
    max_pool, average_pool = staticmethod(functional.max_pool2d), staticmethod(functional.avg_pool2d)

    def __init__(self, layout, dtype):
        self.layout, self.dtype, self.tensors = layout, dtype, {}

    def __getattr__(self, name):
        return getattr(functional, name)

    def relu(self, x):
        return x.relu_()

    def conv(self, name, x, channels, size, stride=1, *, bias=False, groups=1, **options):
        weights = self.tensor(f"{name}.weights", channels, x.shape[1] // groups, size, size)
        offsets = self.tensor(f"{name}.bias", channels) if bias else None
        return functional.conv2d(x, weights, offsets, stride, groups=groups, **options)

    def dense(self, name, x, outputs):
        x = x.flatten(1)
        return functional.linear(
            x, self.tensor(f"{name}.weights", outputs, x.shape[1]), self.tensor(f"{name}.bias", outputs)
        )

    def norm(self, name, x):
        parts = (self.tensor(f"{name}.{part}", x.shape[1]) for part in ("mean", "variance", "weights", "bias"))
        return functional.batch_norm(x, *parts)

    def mean_pool(self, x):
        return functional.adaptive_avg_pool2d(x, 1)

    def concat(self, parts):
        return torch.cat(parts, 1)

    def tensor(self, name, *shape):
        if name not in self.tensors:
            self.tensors[name] = self.convert(initial(name, *shape)).requires_grad_(name.endswith(("weights", "bias")))
        return self.tensors[name]

    def convert(self, array):
        tensor = torch.from_numpy(array).to(self.dtype)
        return tensor.contiguous(memory_format=self.layout) if tensor.ndim == 4 else tensor


def warm_up():
    """PyTorch loads much of itself on first use. That is not memory that a step needs."""
    weights = torch.ones(1, 1, 3, 3, requires_grad=True)
    functional.conv2d(torch.ones(2, 1, 4, 4), weights).sum().backward()
    torch.optim.SGD([weights], momentum=0.9).step()


warm_up()


class Learner:
    """`variant` is "contiguous", "channels_last" or "float64"."""

    def __init__(self, network, variant, threads):
        torch.set_num_threads(threads)
        layout = torch.channels_last if variant == "channels_last" else torch.contiguous_format
        self.function = NETWORKS[network][0]
        self.layers = Layers(layout, torch.float64 if variant == "float64" else torch.float32)
        with torch.no_grad():
            self.function(self.layers, self.layers.convert(batches(network, 1)[0][0][:1]))
        self.trained = {name: tensor for name, tensor in self.layers.tensors.items() if tensor.requires_grad}
        rate, momentum, decay = SETTINGS.values()
        self.optimizer = torch.optim.SGD(self.trained.values(), rate, momentum, weight_decay=decay)

    def backward(self, images, labels):
        self.optimizer.zero_grad()
        loss = functional.cross_entropy(
            self.function(self.layers, self.layers.convert(images)), torch.from_numpy(labels)
        )
        loss.backward()
        return loss.item()

    def step(self, images, labels):
        loss = self.backward(images, labels)
        self.optimizer.step()
        return loss

    def gradients(self, images, labels):
        self.backward(images, labels)
        return {name: tensor.grad.numpy() for name, tensor in self.trained.items()}

    def weights(self):
        return {name: tensor.detach().numpy() for name, tensor in self.trained.items()}
