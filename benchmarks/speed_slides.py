"""The parts of speed.py that stain."""

import itertools
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import tifffile
import torch
from common import table, tiled_slide
from monai.data import WSIReader
from monai.inferers import SlidingWindowInferer
from PIL import Image

from monai_vstain import load_model
from monai_vstain.inferers import SlideInferer, Window, fitted_tile_size
from monai_vstain.models import make_model
from monai_vstain.networks import AttentionUNet, freeze
from monai_vstain.slides import TILE_PX, PyramidWriter, open_slide
from monai_vstain.transforms import ScaleChannels
from monai_vstain.utils import usable_cores

STOCK_PX, LEAST_S = 512, 4.0


def timed(call, device):
    start = time.perf_counter()
    result = call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start, result


def stock(model, slide, output, device):
    """Seconds, and pixels run. The slide is read once, whole, which is the most that MONAI's readers allow."""

    def read(backend):
        reader = WSIReader(backend, level=0)
        return reader.get_data(reader.read(slide))[0]

    def network(windows):
        seen.append(windows[:, 0].numel())
        return model.network(windows)

    @torch.inference_mode()
    def stain():
        image = ScaleChannels(model.facts.mean, model.facts.std)(torch.from_numpy(pixels).to(device))
        inferer = SlidingWindowInferer((STOCK_PX, STOCK_PX), 1 if device.type == "cpu" else 8, overlap=0.25)
        levels = [(inferer(image[None], network)[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy()]
        while max(levels[-1].shape) > TILE_PX:
            levels.append(np.asarray(Image.fromarray(levels[-1]).reduce(2)))
        options = {"tile": (TILE_PX, TILE_PX), "compression": "jpeg", "compressionargs": {"level": 90}}
        with tifffile.TiffWriter(output, bigtiff=True, ome=True) as tiff:
            tiff.write(levels[0], subifds=len(levels) - 1, photometric="rgb", **options)
            for level in levels[1:]:
                tiff.write(level, subfiletype=1, photometric="rgb", **options)

    seen = []
    reads = (timed(partial(read, backend), device) for backend in ("openslide", "tifffile"))
    reading, pixels = min(reads, key=lambda result: result[0])
    return reading + timed(stain, device)[0], sum(seen)


def network_alone(model, side, device):
    """Seconds, and pixels run, on the tiles of a slide that are already on the device."""
    network, seconds, pixels = freeze(model.network), 0.0, 0
    run = model.inferer.runner(network)
    for core in Window(0, 0, side, side).split(model.inferer.tile_size):
        seen = model.inferer.context(core, network, (side, side))
        tile = torch.randn(1, *seen.size, 3, device=device).permute(0, 3, 1, 2)
        seconds += timed(partial(run, tile, core.inside(seen)), device)[0]
        pixels += math.prod(seen.size)
    return seconds, pixels


def decode(path):
    with open_slide(path) as slide, ThreadPoolExecutor(usable_cores()) as pool:
        sum(pool.map(lambda part: slide.read(part.location, part.size).size, Window(0, 0, *slide.shape).split(1024)))


def encode(path, picture, side):
    with PyramidWriter(path, (side, side), threads=usable_cores()) as writer:
        for tile in Window(0, 0, side, side).split(TILE_PX):
            writer.write(tile.top // TILE_PX, tile.left // TILE_PX, picture[tile.inside(tile).slices])
        writer.finish()


def sustained(call):
    """The mean seconds of a call that gives its own, with its pixels run. A short one is repeated for a while."""
    results, end = [call()], time.perf_counter() + LEAST_S
    while time.perf_counter() + results[0][0] < end:
        results.append(call())
    return np.mean([seconds for seconds, _ in results]), results[0][1]


def ways_of(model, picture, slide, side, device):
    """By name, calls that each give their seconds, and the pixels that the network saw."""
    mask, folder = model.locate_tissue(model.open(slide))[1], slide.parent
    if not all(mask.touches(tile.location, tile.size) for tile in Window(0, 0, side, side).split(TILE_PX)):
        sys.exit("--image: has so much glass that tiles would be skipped; give one that is all tissue.")

    def way(call, *arguments, **options):
        return lambda: (timed(partial(call, *arguments, **options), device)[0], None)

    ours = partial(way, model.predict_slide, slide, folder / "stain.ome.tif", overwrite=True)
    ways = {
        "The stock way": partial(stock, model, slide, folder / "stock.ome.tif", device),
        "Ours": ours(trust=False),
        "Ours with the trust map": ours(),
        "The network alone": partial(network_alone, model, side, device),
        "Decoding alone": way(decode, slide),
        "Encoding alone": way(encode, folder / "plain.ome.tif", picture, side),
    }
    ways["Ours with the trust map"]()  # A first pass takes memory, and on a GPU loads kernels for each new shape.
    if device.type != "cpu":
        with torch.inference_mode():
            model.network(torch.zeros(8, 3, STOCK_PX, STOCK_PX, device=device))
    return ways


def report_speed(run, picture, folder, side, rounds, device):
    compact, slide = load_model(run, device), tiled_slide(folder / "slide.tif", [picture], side)
    models = {"paper": make_model(compact.facts, AttentionUNet(3).to(device), compact.inferer), "compact": compact}
    ways = {preset: ways_of(model, picture, slide, side, device) for preset, model in models.items()}
    times = {preset: {name: [] for name in ways[preset]} for preset in models}
    for _, name, preset in itertools.product(range(rounds), ways["paper"], models):  # In turn, so that all share noise.
        times[preset][name].append(sustained(ways[preset][name]))
    found = {
        preset: {
            name: (side**2 / 1e6 / np.median([seconds for seconds, _ in each]), each[0][1] and each[0][1] / side**2)
            for name, each in times[preset].items()
        }
        for preset in models
    }
    header = [cell for preset in models for cell in (f"`{preset}`, {side} px: Mpx/s", "Pixels run")]
    rows = [
        [name, *(f"{value:.3g}" if value else "" for preset in models for value in found[preset][name])]
        for name in found["paper"]
    ]
    print()
    table(["", *header], rows)

    def ratios(preset):
        rates = {name: rate for name, (rate, _) in found[preset].items()}
        limit = min((name for name in rates if name.endswith("alone")), key=rates.get)
        stocks = (f"{rates['Ours'] / found[other]['The stock way'][0]:.3g}" for other in (preset, "paper"))
        return [f"`{preset}`", *stocks, limit, f"{rates['Ours'] / rates[limit]:.0%}"]

    print()
    table(["Ours", "Times the stock way", "Times that with `paper`", "Limit", "Share of it"], map(ratios, models))


def report_precision(run, picture, mpp, device):
    size, pixels = fitted_tile_size(device), picture.transpose(2, 0, 1)
    exact, half = (load_model(run, device, SlideInferer(size, half=on)).predict(pixels, mpp) for on in (False, True))
    change = np.abs(exact.astype(int) - half)
    print(f"\nHalf precision changes {np.mean(change > 0):.1%} of the values, by at most {change.max()} of 255.")
    if not change.any():
        print("So the probe has turned it down for this model.")
