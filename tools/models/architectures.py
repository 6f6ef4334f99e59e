"""Published architectures that torchvision, timm and transformers do not have."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def conv_bn_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding="same"), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class UNet(nn.Module):
    """Five levels, from 16 to 256 channels, and two classes."""

    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(conv_bn_relu(inputs, outputs), conv_bn_relu(outputs, outputs))

        self.first = twice(3, 16)
        levels = list(pairwise(16 << level for level in range(5)))
        self.encoders = nn.ModuleList(twice(thin, wide) for thin, wide in levels)
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(wide, thin, 2, 2) for thin, wide in levels
        )
        self.decoders = nn.ModuleList(twice(wide, thin) for thin, wide in levels)
        self.classes = nn.Conv2d(16, 2, 1)

    def descend(self, features: Tensor, level: int) -> Tensor:
        if level == len(self.encoders):
            return features
        below = self.encoders[level](nn.functional.max_pool2d(features, 2))
        risen = self.upsamplers[level](self.descend(below, level + 1))
        return self.decoders[level](torch.cat([features, risen], 1))

    def forward(self, image: Tensor) -> Tensor:
        return self.classes(self.descend(self.first(image), 0))


class CompactEsrgan(nn.Module):
    """Real-ESRGAN's SRVGGNetCompact, which enlarges a picture four times."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs in [3] + [64] * 16:
            convolution = nn.Conv2d(inputs, 64, 3, padding=1)
            # The default would shrink the signal in each layer, and there is no batch norm.
            nn.init.kaiming_normal_(convolution.weight, a=0.25)
            self.layers.extend([convolution, nn.PReLU(64)])
        self.layers.extend([nn.Conv2d(64, 3 * 4 * 4, 3, padding=1), nn.PixelShuffle(4)])

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image) + nn.functional.interpolate(image, scale_factor=4.0)


def time_delay(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    reach = kernel // 2 * dilation
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, kernel, padding=reach, dilation=dilation),
        nn.ReLU(),
        nn.BatchNorm1d(outputs),
    )


class Res2Block(nn.Module):
    """Eight groups of channels, of which each sees the one before, then squeeze and excitation."""

    GROUPS = 8

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        width = channels // self.GROUPS
        self.enter = time_delay(channels, channels)
        self.scales = nn.ModuleList(
            time_delay(width, width, 3, dilation) for _ in range(self.GROUPS - 1)
        )
        self.leave = time_delay(channels, channels)
        self.gate = nn.Sequential(
            nn.Conv1d(channels, 128, 1), nn.ReLU(), nn.Conv1d(128, channels, 1), nn.Sigmoid()
        )

    def forward(self, frames: Tensor) -> Tensor:
        groups = list(self.enter(frames).chunk(self.GROUPS, 1))
        for at, scale in enumerate(self.scales, 1):
            groups[at] = scale(groups[at] if at == 1 else groups[at] + groups[at - 1])
        mixed = self.leave(torch.cat(groups, 1))
        return frames + mixed * self.gate(mixed.mean(2, keepdim=True))


class EcapaTdnn(nn.Module):
    """A speaker's embedding from 80 mel bands, with 512 channels and attentive pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.first = time_delay(80, 512, 5)
        self.blocks = nn.ModuleList(Res2Block(512, dilation) for dilation in (2, 3, 4))
        self.aggregate = time_delay(1536, 1536)
        self.attention = nn.Sequential(
            time_delay(3 * 1536, 128), nn.Tanh(), nn.Conv1d(128, 1536, 1), nn.Softmax(2)
        )
        self.embedding = nn.Linear(2 * 1536, 192)

    def forward(self, bands: Tensor) -> Tensor:
        levels = [self.first(bands)]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        frames = self.aggregate(torch.cat(levels[1:], 1))
        context = [frames.mean(2, keepdim=True), (frames.var(2, keepdim=True) + 1e-4).sqrt()]
        weights = self.attention(
            torch.cat([frames, *(each.expand_as(frames) for each in context)], 1)
        )
        mean = (weights * frames).sum(2)
        variance = (weights * frames * frames).sum(2) - mean * mean
        return self.embedding(torch.cat([mean, variance.clamp(1e-4).sqrt()], 1))


class Crnn(nn.Module):
    """Reads a line of text that is 32 pixels high, with two bidirectional LSTM layers."""

    def __init__(self) -> None:
        super().__init__()
        self.columns = nn.Sequential()
        stages = [([1, 64], 2), ([64, 128], 2), ([128, 256, 256], 1), ([256, 512, 512], 1)]
        for channels, narrowing in stages:
            self.columns.extend([conv_bn_relu(*pair) for pair in pairwise(channels)])
            self.columns.append(nn.MaxPool2d((2, narrowing)))
        self.columns.append(nn.Conv2d(512, 512, 2))
        self.reader = nn.LSTM(512, 256, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(512, 97)

    def forward(self, line: Tensor) -> Tensor:
        states, _ = self.reader(self.columns(line).squeeze(2).permute(2, 0, 1))
        return self.letters(states).log_softmax(2)
