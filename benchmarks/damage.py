"""Simulated changes of a scan. Each takes (channels, rows, columns) floats from 0 to 255.

``TUNING`` chose the trust check's design and constants. ``HELD_OUT`` was written before that, and is only measured on.
Whoever tunes on it moves it into ``TUNING``, and writes another. ``DRIFT`` is what a model should withstand.
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.exposure import equalize_adapthist
from skimage.restoration import denoise_tv_chambolle

_RANDOM = np.random.default_rng(0)


def stored(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def noisy(x, sigma):
    return x + _RANDOM.normal(0, sigma, x.shape)


def smooth(x, sigma_px):
    return ndimage.gaussian_filter(x, sigma_px, axes=(-2, -1))


def defocus(x, sigma_px):
    """The camera's noise comes after the lens, so some is put back: a smooth image would be too easy to tell."""
    return noisy(smooth(x, sigma_px), 1.0)


def replaced(x, channel, plane):
    return np.where(np.arange(len(x))[:, None, None] == channel % len(x), plane, x)


def zoomed(x, down, across=None):
    size = round(x.shape[2] * (across or down)), round(x.shape[1] * down)
    return np.stack([Image.fromarray(plane.astype("f4")).resize(size, Image.Resampling.LANCZOS) for plane in x])


def compressed(x, quality):
    file = io.BytesIO()
    Image.fromarray(stored(x).transpose(1, 2, 0).squeeze()).save(file, "JPEG", quality=quality)
    return np.atleast_3d(Image.open(file)).transpose(2, 0, 1)


def another_day(x, strength):
    gains = 2 ** (strength * (_RANDOM.uniform(-1, 1) + _RANDOM.uniform(-0.25, 0.25, (len(x), 1, 1))))
    blur, offset, noise = strength * _RANDOM.uniform(0, [0.7, 12, 3])
    return noisy(smooth(x, blur) * gains + offset, noise)


def _ramp(x):
    return np.linspace(0, 1, x.shape[2])


def _disc(x, radius):
    y, z = (np.linspace(-1, 1, length) for length in x.shape[1:])
    return np.hypot(y[:, None], z) < radius


def _blotches(x, sigma_px):
    """A smooth random plane with unit spread."""
    plane = smooth(_RANDOM.normal(size=x.shape[1:]), sigma_px)
    return plane / plane.std()


def _moved(x, down, across):
    rows, columns = np.indices(x.shape[1:])
    places = [rows + down, columns + across]
    return np.stack([ndimage.map_coordinates(plane, places, order=1, mode="mirror") for plane in x])


def _rows(x):
    return np.arange(x.shape[1])[:, None]


def _magnified(x, share):
    rows, columns = np.indices(x.shape[1:]) - np.divide(x.shape[1:], 2)[:, None, None]
    return _moved(x, -share * rows, -share * columns)


def _ringing(x, cycles_a_px):
    radius = np.hypot(np.fft.fftfreq(x.shape[1])[:, None], np.fft.rfftfreq(x.shape[2]))
    return np.fft.irfft2(np.fft.rfft2(x) * np.where(radius < cycles_a_px, 1 + radius / cycles_a_px, 0), x.shape[1:])


def _wavelets(x, ratio):
    file = io.BytesIO()
    picture = Image.fromarray(stored(x).transpose(1, 2, 0).squeeze())
    picture.save(file, "JPEG2000", quality_layers=[ratio], irreversible=True)
    return np.atleast_3d(Image.open(file)).transpose(2, 0, 1)


def _palette(x, colours):
    picture = Image.fromarray(stored(x).transpose(1, 2, 0).squeeze())
    return np.atleast_3d(picture.quantize(colours).convert(picture.mode)).transpose(2, 0, 1)


def _stitched(x, side_px):
    gains = 2 ** _RANDOM.uniform(-1, 1, np.floor_divide(x.shape[1:], side_px) + 1)
    return x * gains.repeat(side_px, 0).repeat(side_px, 1)[: x.shape[1], : x.shape[2]]


DRIFT = {
    "Exposure × 0.55": lambda x: x * 0.55,
    "Exposure × 1.25": lambda x: x * 1.25,
    "Last channel × 0.85": lambda x: replaced(x, -1, x[-1] * 0.85),
    "Offset of 8": lambda x: x + 8,
    "Noise of 2": lambda x: noisy(x, 2),
    "JPEG 92": lambda x: compressed(x, 92),
    "Another day, mild": lambda x: another_day(x, 0.6),
}
TUNING = {
    "Exposure × 0.3": lambda x: x * 0.3,
    "Exposure × 1.9": lambda x: x * 1.9,
    "Exposure × 3": lambda x: x * 3,
    "First channel × 0.4": lambda x: replaced(x, 0, x[0] * 0.4),
    "First channel × 0.6": lambda x: replaced(x, 0, x[0] * 0.6),
    "Last channel × 0.4": lambda x: replaced(x, -1, x[-1] * 0.4),
    "Second channel × 1.7": lambda x: replaced(x, 1, x[1 % len(x)] * 1.7),
    "First channel dead": lambda x: replaced(x, 0, noisy(0 * x[0] + 3, 1.5)),
    "Last channel dead": lambda x: replaced(x, -1, 0),
    "Channels reversed": lambda x: x[::-1],
    "First channel 5 px off": lambda x: replaced(x, 0, ndimage.shift(x[0], (3, 4), order=0, mode="mirror")),
    "Last channel 12 px off": lambda x: replaced(x, -1, ndimage.shift(x[-1], (0, -12), order=0, mode="mirror")),
    "Haze": lambda x: 0.8 * x + 40,
    "Gamma 0.65": lambda x: 255 * (x / 255) ** 0.65,
    "Gamma 1.5": lambda x: 255 * (x / 255) ** 1.5,
    "Noise of 8": lambda x: noisy(x, 8),
    "Defocus of 1 px": lambda x: defocus(x, 1),
    "Defocus of 2.5 px": lambda x: defocus(x, 2.5),
    "JPEG 40": lambda x: compressed(x, 40),
    "Pixel size: × 0.6": lambda x: zoomed(x, 0.6),
    "Pixel size: × 1.5": lambda x: zoomed(x, 1.5),
    "Fold": lambda x: x + 0.6 * smooth(x[:, ::-1], 2),
    "Another day, strong": lambda x: another_day(x, 1.5),
    "Shot noise": lambda x: _RANDOM.poisson(x / 2) * 2.0,
    "Hot pixels": lambda x: np.where(_RANDOM.random(x.shape) < 0.005, 255, x),
    "Motion blur of 9 px": lambda x: ndimage.uniform_filter1d(x, 9, axis=2),
    "Median filter": lambda x: ndimage.median_filter(stored(x), (1, 3, 3)),
    "Binned 3 × 3": lambda x: ndimage.uniform_filter(x, (1, 3, 3))[:, 1::3, 1::3].repeat(3, 1).repeat(3, 2),
    "Scan lines": lambda x: x * (1 + 0.2 * np.sin(np.arange(x.shape[1]) / 3))[:, None],
    "Four bits": lambda x: x // 16 * 16,
    "Local contrast equalised": lambda x: np.stack([255 * equalize_adapthist(stored(plane)) for plane in x]),
    "Background removed": lambda x: x - 0.7 * ndimage.uniform_filter(x, (1, 61, 61)),
    "Veiling glare": lambda x: 0.55 * x + 0.45 * ndimage.uniform_filter(x, (1, 41, 41)),
    "First channel out of focus": lambda x: replaced(x, 0, smooth(x[0], 3)),
    "First channel of another place": lambda x: replaced(x, 0, x[0, ::-1, ::-1]),
    "Last channel saved twice": lambda x: replaced(x, 0, x[-1]),
    "Bleached towards one side": lambda x: replaced(x, 0, x[0] * (0.1 + 0.9 * _ramp(x))),
    "Tilted out of focus": lambda x: np.where(_ramp(x) > 0.5, smooth(x, 3), x),
    "Bubble": lambda x: np.where(_disc(x, 0.6), 0.5 * smooth(x, 4) + 20, x),
    "Stretched × 1.5 across": lambda x: zoomed(x, 1, 1.5),
}
HELD_OUT = {
    "Ghost image": lambda x: 0.6 * x + 0.4 * _moved(x, 6, 9),
    "Odd rows 5 px off": lambda x: _moved(x, 0, 5 * (_rows(x) % 2)),
    "Vibration": lambda x: _moved(x, 0, 4 * np.sin(_rows(x) / 2.5)),
    "Dropped lines": lambda x: x[:, np.where(_rows(x) % 40 < 14, _rows(x) // 40 * 40, _rows(x)).ravel()],
    "First channel magnified 4%": lambda x: replaced(x, 0, _magnified(x[:1], 0.04)),
    "Knife chatter": lambda x: x * (1 + 0.5 * np.sin((_rows(x) + 0.4 * np.arange(x.shape[2])) / 8)),
    "Bright debris": lambda x: x + 250 * (_blotches(x, 5) - 1.5).clip(0, 0.6),
    "Patchy first dye": lambda x: replaced(x, 0, x[0] * (0.7 + 0.5 * _blotches(x, 20)).clip(0.1, 1)),
    "Autofluorescence in the first": lambda x: replaced(x, 0, x[0] + 25 * (1 + _blotches(x, 4)).clip(0)),
    "Unmixed too far": lambda x: replaced(x, 0, x[0] - 0.6 * x[-1]),
    "Colours boosted": lambda x: x + 0.8 * (x - x.mean(axis=0)),
    "S-shaped curve": lambda x: 255 * (x / 255) ** 2 / ((x / 255) ** 2 + 0.3 * (1 - x / 255) ** 2),
    "Overflow": lambda x: 2 * x % 256,
    "Tiles of unequal exposure": lambda x: _stitched(x, 100),
    "Speckle": lambda x: x * (1 + 0.25 * _blotches(x, 1.2)),
    "Deconvolved, with ringing": lambda x: _ringing(x, 0.1),
    "Denoised": lambda x: denoise_tv_chambolle(x, 25, max_num_iter=20, channel_axis=0),
    "JPEG 2000 at 1:80": lambda x: _wavelets(x, 80),
    "Palette of 24 colours": lambda x: _palette(x, 24),
}
