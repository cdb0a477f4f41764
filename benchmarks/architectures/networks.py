"""Networks that transformers does not have, in the form that their usual code gives them."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def conv(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, act: Any = nn.ReLU
) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), act())


def head(channels: int) -> Any:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class Residual(nn.Module):
    def __init__(self, *layers: Any, shortcut: Any = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.body(x) + self.shortcut(x)


class Gated(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x * super().forward(x)


class Appended(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return torch.cat([x, super().forward(x)], 1)


def resnext() -> Any:
    """ResNeXt 32x4d, with two blocks a stage."""
    layers, channels = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, stride in zip(
        (128, 128, 256, 256, 512, 512, 1024, 1024), (1, 1, 2, 1, 2, 1, 2, 1), strict=True
    ):
        same = channels == 2 * width
        block = Residual(
            conv(channels, width),
            conv(width, width, 3, stride, 32),
            conv(width, 2 * width, act=nn.Identity),
            shortcut=None if same else conv(channels, 2 * width, 1, stride, act=nn.Identity),
        )
        layers, channels = [*layers, block, nn.ReLU()], 2 * width
    return nn.Sequential(*layers, head(channels))


def mobilenet_v3() -> Any:
    """The large one."""
    layers, channels = [conv(3, 16, 3, 2, act=nn.Hardswish)], 16
    for size, wide, outputs, excites, stride in (
        *((3, 64, 24, False, 2), (3, 72, 24, False, 1), (5, 72, 40, True, 2)),
        *((5, 120, 40, True, 1), (3, 240, 80, False, 2), (3, 200, 80, False, 1)),
        *((3, 184, 80, False, 1), (3, 480, 112, True, 1), (3, 672, 112, True, 1)),
        *((5, 672, 160, True, 2), (5, 960, 160, True, 1)),
    ):
        act = nn.ReLU if outputs <= 40 else nn.Hardswish
        block = [conv(channels, wide, act=act), conv(wide, wide, size, stride, wide, act)]
        if excites:
            squeeze, excite = nn.Conv2d(wide, wide // 4, 1), nn.Conv2d(wide // 4, wide, 1)
            pool = nn.AdaptiveAvgPool2d(1)
            block.append(Gated(pool, squeeze, nn.ReLU(), excite, nn.Hardsigmoid()))
        block.append(conv(wide, outputs, act=nn.Identity))
        layers += [Residual(*block)] if channels == outputs else block
        channels = outputs
    return nn.Sequential(*layers, conv(channels, 960, act=nn.Hardswish), head(960))


class ShuffleUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half, self.halves = outputs // 2, inputs != outputs
        self.right = nn.Sequential(
            conv(inputs if self.halves else half, half),
            conv(half, half, 3, 1 + self.halves, half, nn.Identity),
            conv(half, half),
        )
        reduce = conv(inputs, inputs, 3, 2, inputs, nn.Identity), conv(inputs, half)
        self.left = nn.Sequential(*reduce) if self.halves else nn.Identity()

    def forward(self, x: Any) -> Any:
        left, right = (x, x) if self.halves else x.chunk(2, 1)
        y = torch.cat([self.left(left), self.right(right)], 1)
        batch, channels, *size = y.shape
        return y.view(batch, 2, channels // 2, *size).transpose(1, 2).reshape(y.shape)


def shufflenet() -> Any:
    widths = [24, *[116] * 4, *[232] * 8, *[464] * 4]
    stem = conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *map(ShuffleUnit, widths, widths[1:]), conv(464, 1024), head(1024))


def densenet() -> Any:
    layers, channels = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for count in (6, 12, 16):
        for _ in range(count):
            grow = conv(channels, 128), nn.Conv2d(128, 32, 3, padding=1, bias=False)
            layers.append(Appended(nn.BatchNorm2d(channels), nn.ReLU(), *grow))
            channels += 32
        halve = nn.Conv2d(channels, channels // 2, 1, bias=False), nn.AvgPool2d(2)
        layers += [nn.BatchNorm2d(channels), nn.ReLU(), *halve]
        channels //= 2
    return nn.Sequential(*layers, head(channels))


def silu(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> Any:
    return conv(inputs, outputs, size, stride, act=nn.SiLU)


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = silu(inputs, outputs), silu(3 * half, outputs)
        self.block = Residual(silu(half, half, 3), silu(half, half, 3))

    def forward(self, x: Any) -> Any:
        kept, passed = self.first(x).split(self.last[0].out_channels // 2, 1)
        return self.last(torch.cat([kept, passed, self.block(passed)], 1))


class Yolo(nn.Module):
    """A detector like YOLOv8n, with half of its neck."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.pooled = silu(3, 16, 3, 2), nn.ModuleList([silu(256, 128), silu(512, 256)])
        self.down = nn.ModuleList(
            nn.Sequential(silu(n, 2 * n, 3, 2), CrossStage(2 * n, 2 * n)) for n in (16, 32, 64, 128)
        )
        self.up = nn.ModuleList(CrossStage(3 * n, n) for n in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(silu(n, 80, 3), nn.Conv2d(80, 144, 1)) for n in (256, 128, 64)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x: Any) -> Any:
        skips = [self.stem(x)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        pools = [self.pooled[0](skips.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [self.pooled[1](torch.cat(pools, 1))]
        for stage in self.up:
            larger = functional.interpolate(levels[-1], scale_factor=2.0)
            levels.append(stage(torch.cat([larger, skips.pop()], 1)))
        found = [layer(y).flatten(2) for layer, y in zip(self.heads, levels, strict=True)]
        boxes, classes = torch.cat(found, 2).split([64, 80], 1)
        sides = self.expectation(boxes.view(x.shape[0], 4, 16, -1).transpose(1, 2).softmax(1))
        return torch.cat([sides.view(x.shape[0], 4, -1), classes.sigmoid()], 1)


def normed(inputs: int, outputs: int) -> Any:
    first = nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    second = nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    return nn.Sequential(*first, *second)


def unet() -> Any:
    """With group norms and transposed convolutions."""
    inner = normed(128, 256)
    for n in (128, 64, 32):
        lower = Appended(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * n, n, 2, 2))
        inner = nn.Sequential(normed(3 if n == 32 else n // 2, n), lower, normed(2 * n, n))
    return nn.Sequential(inner, nn.Conv2d(32, 2, 1))


def style_transfer() -> Any:
    """With reflected borders, instance norms and overlapping transposed convolutions."""

    def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        filters = nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")
        return nn.Sequential(filters, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    return nn.Sequential(
        *(layer(3, 32, 9), layer(32, 64, 3, 2), layer(64, 128, 3, 2)),
        *(Residual(layer(128, 128, 3), layer(128, 128, 3)) for _ in range(2)),
        *(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 3, 7, padding=3)),
    )


def super_resolution() -> Any:
    layers = [x for n in (3, 48, 48, 48) for x in (nn.Conv2d(n, 48, 3, padding=1), nn.PReLU(48))]
    larger = nn.Upsample(scale_factor=4.0, mode="bilinear")
    return Residual(*layers, nn.Conv2d(48, 48, 3, padding=1), nn.PixelShuffle(4), shortcut=larger)


def large_kernels() -> Any:
    """The attention of a Visual Attention Network: dilated 7x7 depthwise convolutions."""
    layers = []
    for inputs, n, stride in ((3, 64, 4), (64, 128, 2), (128, 320, 2)):
        near = nn.Conv2d(n, n, 5, padding=2, groups=n)
        far = nn.Conv2d(n, n, 7, padding=9, dilation=3, groups=n)
        layers += [conv(inputs, n, 3, stride), Gated(near, far, nn.Conv2d(n, n, 1))]
    return nn.Sequential(*layers, head(320))


class Tagger(nn.Module):
    def __init__(self, cell: Any) -> None:
        super().__init__()
        self.layers = cell(128, 256, 2, batch_first=True, bidirectional=True)
        self.classes = nn.Linear(512, 40)

    def forward(self, x: Any) -> Any:
        return self.classes(self.layers(x)[0]).log_softmax(-1)
