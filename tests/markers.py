"""Simulated H&E with fluorescent markers, and with a second brightfield stain."""

import numpy as np
from scipy import ndimage

from tests.helpers import GLASS, painted, save_scan, save_stain, scattered

NAMES, OFFSET = ("DAPI", "CD3 <rare>"), 300


def section(seed, shape=(96, 192), rare_share=0.1):
    """H&E with glass in its right third, and its uint16 channels. The few nuclei that are bluer have the marker."""
    random, labels = np.random.default_rng(seed), scattered(shape, seed)
    labels[:, shape[1] * 2 // 3 - 4 :] = 0
    rare = (random.random(labels.max() + 1) < rare_share)[labels] & (labels > 0)
    he = painted(labels) + ndimage.gaussian_filter(rare * 1.0, 0.7) * np.reshape([-0.15, 0.1, 0.15], (3, 1, 1))
    he[:, :, shape[1] * 2 // 3 :] = np.reshape(GLASS, (3, 1, 1)) / 255
    signals = ndimage.gaussian_filter(np.stack([(labels > 0) * 20000.0, rare * 1500.0]), (0, 0.7, 0.7))
    return he.clip(0, 1), (signals + random.normal(OFFSET, 15, signals.shape)).astype(np.uint16)


def trichrome(he):
    return he[[1, 0, 2]]


def write_sections(folder, columns, splits=("train",) * 4 + ("val", "test"), **options):
    """A manifest of H&E inputs. ``columns`` gives each target's kind of file, and the rows that lack it."""
    lines = [f"id,input,group,split,mpp,{','.join(columns)}"]
    for n, split in enumerate(splits):
        he, channels = section(n, **options)
        save_stain(folder / f"he{n}.png", he)
        files = {
            "markers": save_scan(folder / f"if{n}.ome.tif", channels, names=NAMES).name,
            "trichrome": save_stain(folder / f"tri{n}.png", trichrome(he)).name,
        }
        cells = ["" if n in lacking else files[kind] for kind, lacking in columns.values()]
        lines.append(f"f{n},he{n}.png,P{n},{split},0.5,{','.join(cells)}")
    (folder / "pairs.csv").write_text("\n".join(lines) + "\n")
    return folder / "pairs.csv"
