"""The slow network whose maps the shipped nuclei networks learn, beside the labels."""

import torch
import torch.nn.functional as F
from torch import nn


def _layer(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


class _Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class Teacher(nn.Module):
    """A U-Net at 0.25 µm/px on the first three stages of a ResNet-18, under the names that its weights have."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(a, b), _Block(b, b)) for a, b in ((64, 64), (64, 128), (128, 256))
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in ((256, 128), (128, 64), (64, 32)))
        self.merge = nn.ModuleList(
            nn.Sequential(_layer(a, b), _layer(b, b)) for a, b in ((256, 128), (128, 64), (96, 32))
        )
        self.head = nn.Conv2d(32, 12, 3, padding=1)

    def forward(self, image):
        skips = [self.bn1(self.conv1(image * 2)).relu()]
        skips.append(self.layer1(F.max_pool2d(skips[0], 3, 2, 1)))
        skips.append(self.layer2(skips[1]))
        features = self.layer3(skips[2])
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([up(features), skips.pop()], dim=1))
        return F.pixel_shuffle(self.head(features), 2)

    @torch.no_grad()
    def maps(self, image):
        """The mean maps of the eight views of a square (3, H, W) in [0, 1]."""
        padded = F.pad(image[None] * 2 - 1, [16, 16 + -image.shape[1] % 16] * 2, "reflect")
        views = torch.cat([side.rot90(turns, (2, 3)) for side in (padded, padded.mT) for turns in range(4)])
        with torch.autocast("cuda", torch.bfloat16, image.is_cuda):
            maps = self(views.contiguous(memory_format=torch.channels_last)).float().sigmoid()
        maps = [view.rot90(-n, (1, 2)) for n, view in enumerate(maps)]
        return ((sum(maps[:4]) + sum(maps[4:]).mT) / 8)[:, 16:, 16:][:, : image.shape[1], : image.shape[2]]
