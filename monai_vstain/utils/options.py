"""The options that ``vstain`` and the bundles share, each checked in one place."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from monai_vstain.utils.errors import InputError


class Option(NamedTuple):
    """``convert`` takes what a user typed or a config holds, and raises ``ValueError`` with what it expects."""

    convert: Callable[[Any], Any]
    help: str


def path(value: Any) -> Path:
    if isinstance(value, bool) or value == "":
        raise ValueError("a path")
    return Path(os.fspath(value) if isinstance(value, os.PathLike) else str(value)).expanduser()


def folder(value: Any) -> Path:
    if any(part.is_file() for part in (path(value), *path(value).parents)):
        raise ValueError("a folder, not a file")
    return path(value)


def text(value: Any) -> str:
    if isinstance(value, bool) or value == "":
        raise ValueError("a name")
    return str(value)


def flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "1")


def whole(least: int, most: int | None = None) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not str(value).isdecimal() or not least <= int(value) <= (most or 2**63 - 1):
            raise ValueError(f"a whole number from {least}" + (f" to {most}" if most else ""))
        return int(value)

    return convert


def positive(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError("a positive number")
    return number


def _strength(value: Any) -> float:
    try:
        return 0.0 if float(str(value)) == 0 else positive(value)
    except ValueError:
        raise ValueError("a number from 0") from None


def share(value: Any) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(str(value))) <= 1:
            return number
    raise ValueError("a number from 0 to 1")


def one_of(*words: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if str(value).lower() not in words:
            raise ValueError(" or ".join(words))
        return str(value).lower()

    return convert


def names(value: Any) -> tuple[str, ...]:
    parts = tuple(str(part).strip() for part in (value if isinstance(value, list | tuple) else str(value).split(",")))
    if isinstance(value, bool) or not parts or not all(parts):
        raise ValueError("names or indices joined by commas")
    return parts


def _steps(value: Any) -> tuple[str, ...]:
    steps = tuple(one_of("contrast", "denoise", "background", "guess", "none")(name) for name in names(value))
    return tuple(sorted(set(steps) - {"none"}))


def _kinds(value: Any) -> str:
    parts = [part.rpartition("=") for part in names(value)]
    if not all(kind.strip().lower() in ("brightfield", "fluorescence") for _, _, kind in parts):
        raise ValueError("brightfield or fluorescence, or NAME=KIND for each of several targets, joined by commas")
    return ",".join(name.strip() + sign + kind.strip().lower() for name, sign, kind in parts)


def _greys(value: Any) -> tuple[float, ...]:
    greys = tuple(float(name) if name.replace(".", "", 1).isdecimal() else math.nan for name in names(value))
    if len(greys) != 2 or not all(0 < grey < 250 for grey in greys):
        raise ValueError("two grey levels between 0 and 250, as 90,170")
    return greys


def _shard(value: Any) -> str:
    index, _, count = str(value).partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count) <= 100_000):
        raise ValueError("I/N, with I from 0 to N - 1, such as 0/4")
    return f"{int(index)}/{int(count)}"


OPTIONS = {
    "manifest": Option(path, "a CSV or .xlsx with one row per image, or folders joined by |"),
    "input": Option(path, "an image, channel files joined by |, a folder or a manifest"),
    "output_dir": Option(folder, "where results go"),
    "dataset_dir": Option(path, "what the manifest's paths are relative to (default: its own folder)"),
    "bundle_root": Option(path, "the bundle's folder"),
    "init": Option(path, "a trained model to fine-tune; its network, channels and pixel size hold"),
    "preset": Option(text, "compact (default), paper, or a baseline that the bundle's README names"),
    "max_steps": Option(whole(1), "train for this many batches"),
    "max_minutes": Option(positive, "train for this long; reading the data and the last report come on top"),
    "seed": Option(whole(0), "fixes the weights' start, the patches and a split that we make"),
    "registration": Option(flag, "registain: false trains on the targets as they lie"),
    "adversary": Option(flag, "train with a discriminator (default: true for registain, false for msr's compact)"),
    "scaling": Option(one_of("fixed", "slide"), "fixed (default), or slide where exposure varies between slides"),
    "normalise": Option(one_of("none", "reinhard", "macenko"), "even out H&E's colours by reinhard or macenko"),
    "target_kind": Option(_kinds, "brightfield (default) or fluorescence; for some of several targets, NAME=KIND,..."),
    "targets": Option(names, "only these of several stains: the NAMEs of the columns target_NAME, joined by commas"),
    "group_by": Option(text, "the column that keeps rows together in a split that we make, or row"),
    "patch_size": Option(whole(16), "the side of training patches, in pixels"),
    "batch_size": Option(whole(1), "patches or tiles at once"),
    "learning_rate": Option(positive, "of the main network"),
    "num_workers": Option(whole(0), "processes that cut patches"),
    "license": Option(text, "the terms that follow from the training data, for the model's card"),
    "folds": Option(whole(1), "nuclei, stepff: train this many networks on folds of the patients, and average them"),
    "stain": Option(one_of("he", "other"), "he (default), or other to turn off the checks that only fit H&E"),
    "counter": Option(path, "what finds nuclei: auto (default), classical, a nuclei model, or for stepff none"),
    "save_flow": Option(flag, "save each field's displacement as NIfTI, with pictures"),
    "field_size": Option(whole(16), "the side of the tiles that are summarised or classified, in the model's pixels"),
    "nuclei": Option(one_of("bright", "dark"), "how nuclei look in the label-free images: bright or dark"),
    "nuclear": Option(text, "beer_lambert, ecut: the channel for haematoxylin, by name or index from 0"),
    "cytoplasm": Option(names, "beer_lambert: the channels for eosin, joined by commas (default: all others)"),
    "haematoxylin": Option(_strength, "beer_lambert: the strength of that dye (default: 1)"),
    "eosin": Option(_strength, "beer_lambert: the strength of that dye (default: 1)"),
    "method": Option(
        one_of("ecut", "cut", "ecyclegan", "cyclegan"),
        "ecut (default); cut, which can lose fine tissue; or ecyclegan, cyclegan, the same two with a cycle",
    ),
    "thresholds": Option(_greys, "ecut: the grey levels below which input and stain show nuclei (default: fitted)"),
    "preprocess": Option(
        _steps, "ecut: none, or any of contrast, denoise, background, guess (default: all but denoise)"
    ),
    "target_mpp": Option(positive, "as --mpp, for the real stains"),
    "paired": Option(flag, "ecut: each row's target is the real stain of its input, so compare them pixel by pixel"),
    "features": Option(one_of("resnet18", "inception", "none"), "for FID and KID: resnet18 (default), inception, none"),
    "weights_file": Option(path, "ImageNet weights in a local file, in place of a download from the model hub"),
    "stainer": Option(path, "stepff: the model that makes virtual H&E from the label-free images"),
    "nuclei_channel": Option(text, "stepff: the label-free channel that shows nuclei, by name or index from 0"),
    "cache_dir": Option(folder, "stepff: where stained and measured tiles are kept; runs may share it"),
    "arms": Option(names, "stepff: also train ablations: all, or any of label_free, virtual, real, both, features"),
    "readers": Option(names, "stepff: the manifest's columns that hold readers' labels, joined by commas"),
    "pretrained": Option(flag, "stepff: start from ResNet-18's ImageNet weights"),
    "degradation": Option(one_of("bicubic", "realistic"), "msr: realistic (compact trains so) or bicubic inputs"),
    "perceptual": Option(one_of("none", "vgg19", "resnet18"), "msr: the perceptual loss: none, vgg19 or resnet18"),
    "scale": Option(lambda value: int(one_of("2", "4", "8")(value)), "msr: enlarge by 2, 4 or 8 (default)"),
    "half": Option(flag, "float16, while it stays within 2/255 of float32 (default: true on a GPU)"),
    "trust": Option(flag, "false writes no trust map beside a stain"),
    "min_quality": Option(share, "the expected nuclei recall and precision that a stain's ok needs (default: 0.8)"),
    "store": Option(flag, "record a stain's measured quality in the model's folder, for the verdicts of infer"),
    "by": Option(text, "a manifest column to break the scores down by"),
    "device": Option(text, "cpu, cuda, cuda:1, ... (default: a GPU if there is one)"),
    "mpp": Option(positive, "the pixel size in µm of inputs that state none, or that all state the same wrong one"),
    "channels": Option(names, "the input's channels to use, in order: names or indices from 0, joined by commas"),
    "tile_size": Option(whole(16), "output pixels a side that the network makes at once; it changes memory only"),
    "compression": Option(one_of("jpeg", "deflate"), "jpeg (default) or deflate (lossless)"),
    "output_ext": Option(
        one_of(".ome.tif", ".ome.zarr", ".dcm", ".png"), ".ome.tif (default), .ome.zarr, .dcm, or .png for small images"
    ),
    "regions": Option(path, "QuPath GeoJSON: only its areas are processed, in inputs without regions in a manifest"),
    "join_study": Option(flag, "a DICOM result joins the patient and study of its DICOM input"),
    "shard": Option(_shard, "I/N: take part I, from 0, of the cohort; the last of the N to end writes its tables"),
    "overwrite": Option(flag, "replace earlier results"),
}
RECOLOURING = ("nuclear", "cytoplasm", "nuclei", "haematoxylin", "eosin")
"""The options of ``beer_lambert``."""


def check_option(name: str, value: Any) -> Any:
    """The value of the option ``name``, in its own type."""
    try:
        return OPTIONS[name].convert(value)
    except ValueError as expected:
        raise InputError(f"--{name} {value}: must be {expected}.") from None
