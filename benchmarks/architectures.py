"""The PyTorch modules that benchmarks and experiments train."""

from itertools import pairwise

import torch
from torch import nn


def build_mlp(feature_count=784, class_count=10):
    """Return a network with one hidden layer of 200 units."""
    return nn.Sequential(nn.Flatten(), nn.Linear(feature_count, 200), nn.ReLU(), nn.Linear(200, class_count))


def build_mnist_cnn():
    return _build_small_cnn(channel_count=1, image_size=28)


def build_cifar_cnn():
    return _build_small_cnn(channel_count=3, image_size=32)


def _build_small_cnn(channel_count, image_size):
    """Return a network of two strided convolutions and two linear layers."""
    return nn.Sequential(
        nn.Conv2d(channel_count, 16, 4, 2, 1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (image_size // 4) ** 2, 100),
        nn.ReLU(),
        nn.Linear(100, 10),
    )


def build_deep_cnn(width=32):
    """Return a network of five convolutions for MNIST."""
    channel_counts = [1, width, width, 2 * width, 2 * width, 2 * width]
    layers = []
    for (in_channels, out_channels), stride in zip(pairwise(channel_counts), (1, 2, 1, 2, 1), strict=True):
        layers += [*_build_normalised_convolution(in_channels, out_channels, 3, stride), nn.ReLU()]
    head = (nn.Flatten(), nn.Linear(channel_counts[-1] * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 10))
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


def build_resnet18(width=64):
    """Return a ResNet-18 for CIFAR-10, with `width` channels in its first stage."""
    channel_counts = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channel_counts[-1], 10))
    stem = (*_build_normalised_convolution(3, width, 3, 1), nn.ReLU())
    blocks = [ResidualBlock(*channels) for channels in pairwise(channel_counts)]
    return nn.Sequential(*stem, *blocks, *head)


class ResidualBlock(nn.Module):
    """ResNet's basic block. It halves the resolution when it doubles the channels."""

    supports_cuda_graphs = True

    def __init__(self, in_channels, out_channels):
        super().__init__()
        stride = out_channels // in_channels
        self.convolutions = nn.Sequential(
            *_build_normalised_convolution(in_channels, out_channels, 3, stride),
            nn.ReLU(),
            *_build_normalised_convolution(out_channels, out_channels, 3, 1),
        )
        projection = _build_normalised_convolution(in_channels, out_channels, 1, stride) if stride > 1 else ()
        self.shortcut = nn.Sequential(*projection)

    def forward(self, batch):
        return (self.convolutions(batch) + self.shortcut(batch)).relu()


def _build_normalised_convolution(in_channels, out_channels, kernel_size, stride):
    """Return a padded convolution and its batch normalisation."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return convolution, nn.BatchNorm2d(out_channels)


class RandomCrop(nn.Module):
    """An augmentation that shifts each image by up to `padding` pixels, and with `flip` mirrors half of them."""

    supports_cuda_graphs = True

    def __init__(self, padding, flip=False):
        super().__init__()
        self.padding = padding
        self.flip = flip

    def extra_repr(self):
        return f"padding={self.padding}, flip={self.flip}"

    def forward(self, batch):
        image_count, _, _, image_size = batch.shape
        offsets = torch.randint(2 * self.padding + 1, (2, image_count, 1), device=batch.device)
        rows, columns = offsets + torch.arange(image_size, device=batch.device)
        if self.flip:
            columns = columns.where(torch.rand(image_count, 1, device=batch.device) < 0.5, columns.flip(1))
        padded = nn.functional.pad(batch, [self.padding] * 4)
        image_indices = torch.arange(image_count, device=batch.device)[:, None, None]
        return padded[image_indices, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
