"""Fluorescence targets and several targets, through the whole product."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch

from monai_vstain import load_model
from monai_vstain.inferers import SlideInferer
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import QUICK, fails, save_stain, vstain
from tests.markers import NAMES, section, trichrome, write_sections

BRIEF = (*QUICK, "--counter", "classical")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Two training rows each lack one of the two targets."""
    return write_sections(
        tmp_path_factory.mktemp("both"), {"target_IF": ("markers", [0]), "target_tri": ("trichrome", [1])}
    )


@pytest.fixture(scope="module")
def both(manifest):
    folder = manifest.parent / "model"
    options = "--target_kind", "if=fluorescence", "--max_steps", 200, "--patch_size", 96
    vstain("train", "registain", "--manifest", manifest, "--output_dir", folder, *BRIEF, *options)
    return folder


def infer(model, source, folder, *options):
    vstain("infer", model, "--input", source, "--output_dir", folder, "--device", "cpu", *options)


def test_markers_come_in_their_own_units_on_black_glass_and_the_rare_one_is_learned(both):
    he, real = section(20, (96, 384))
    made = load_model(both).only("IF").predict(np.rint(he * 255).astype(np.uint8), 0.5)
    assert (made.dtype, made.shape) == (np.uint16, real.shape)
    assert not made[:, :, -8:].any()
    for ours, theirs, peak in zip(made[..., :250], real[..., :250], (20000, 1500), strict=True):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.85
        assert np.median(ours[theirs > 0.9 * peak]) == pytest.approx(np.median(theirs[theirs > 0.9 * peak]), rel=0.2)


def test_a_stain_is_learned_beside_them_though_a_row_lacks_it(both):
    he = section(20)[0]
    made = load_model(both).only("tri").predict(np.rint(he * 255).astype(np.uint8), 0.5)
    assert np.abs(made / 255 - trichrome(he)).mean() < 0.03
    with pytest.raises(InputError, match=r"several stains \(IF, tri\)"):
        load_model(both).predict(np.zeros((3, 64, 64), np.uint8), 0.5)


def test_one_pass_writes_each_target_and_a_later_run_only_what_is_missing(both, manifest, tmp_path, monkeypatch):
    passes, stream = [], SlideInferer.stream
    monkeypatch.setattr(SlideInferer, "stream", lambda *a, **k: passes.append(1) or stream(*a, **k))
    source = manifest.parent / "he5.png"
    infer(both, source, tmp_path / "all", "--mpp", 0.5)
    assert len(passes) == 1
    infer(both, source, tmp_path / "some", "--mpp", 0.5, "--targets", "tri")
    assert [path.name for path in (tmp_path / "some").glob("*.tif")] == ["he5.tri.stained.ome.tif"]
    written = (tmp_path / "some/he5.tri.stained.ome.tif").stat().st_mtime_ns
    infer(both, source, tmp_path / "some", "--mpp", 0.5)
    assert (tmp_path / "some/he5.tri.stained.ome.tif").stat().st_mtime_ns == written
    for name in ("he5.IF.stained.ome.tif", "he5.tri.stained.ome.tif", "he5.IF.trust.json"):
        assert (tmp_path / "some" / name).read_bytes() == (tmp_path / "all" / name).read_bytes()

    with tifffile.TiffFile(tmp_path / "all/he5.IF.stained.ome.tif") as file:
        channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
        assert tuple(channel["Name"] for channel in channels) == NAMES
        assert np.array_equal(file.asarray(), load_model(both).only("if").predict(open_slide(source).read(), 0.5))
    assert "choose from IF, tri" in fails(
        "infer", both, "--input", source, "--targets", "pas", "--output_dir", tmp_path
    )


@pytest.mark.parametrize("ending", [".ome.tif", ".ome.zarr", ".dcm"])
def test_every_format_holds_the_channels_exactly_whatever_the_tiles(both, tmp_path, ending):
    source = save_stain(tmp_path / "wide.png", section(7, (80, 700))[0])
    infer(
        both,
        source,
        tmp_path,
        "--mpp",
        0.5,
        "--targets",
        "IF",
        "--output_ext",
        ending,
        "--tile_size",
        128,
        "--trust",
        0,
    )
    slide, whole = open_slide(tmp_path / f"wide.IF.stained{ending}"), load_model(both).only("IF")
    assert (slide.channel_names, slide.dtype, slide.synthetic) == (NAMES, np.uint16, True)
    assert np.abs(slide.read().astype(int) - whole.predict(open_slide(source).read(), 0.5)).max() <= 1
    assert slide.read(level=1).mean() == pytest.approx(slide.read().mean(), rel=0.01)


def test_each_channel_has_its_own_verdict(both, manifest, tmp_path):
    model = load_model(both).only("IF")
    good, poor = ({"agreement": r, "recall": 0.9, "precision": 0.9, "cells": 50} for r in (0.95, 0.41))
    model.facts.quality["targets"]["IF"]["channels"] = dict(zip(NAMES, (good, poor), strict=True))
    model.predict_slide(manifest.parent / "he2.png", tmp_path / "a.stained.ome.tif", mpp=0.5)
    found = json.loads((tmp_path / "a.trust.json").read_text())
    assert [channel["verdict"] for channel in found["channels"].values()] == ["ok", "review"]
    assert found["verdict"] == "review"
    assert "CD3 <rare>, as its correlation is 0.41" in found["reason"]


def test_evaluation_scores_each_channel_and_cell_beside_the_baseline(both, manifest, tmp_path):
    vstain("evaluate", both, "--manifest", manifest, "--output_dir", tmp_path, "--counter", "classical", "--save_flow")
    overview = json.loads((tmp_path / "metrics.json").read_text())
    assert overview["targets"]["tri"]["metrics"]["psnr"] > 25
    found, cells = overview["targets"]["IF"]["channels"], pd.read_csv(tmp_path / "IF/cells.csv")
    assert min(found[NAMES[1]]["correlation"], found[NAMES[1]]["baseline"]["correlation"]) > 0.8
    real = section(5)[1][1]
    marked = real[cells["y"].astype(int), cells["x"].astype(int)] > 1000
    assert len(cells) == 20
    assert marked.any()
    assert cells[f"positive_{NAMES[1]}"].isin(["both", "real"]).tolist() == marked.tolist()
    assert (cells[f"positive_{NAMES[1]}"] == "both").sum() == found[NAMES[1]]["cells_both"]
    assert "CD3 &lt;rare&gt;" in (tmp_path / "IF/report.html").read_text()


def test_the_export_says_how_to_read_its_channels(both, tmp_path):
    vstain("export", both, "--output_dir", tmp_path)
    about, he = json.loads((tmp_path / "export.json").read_text()), np.rint(section(9)[0][:, :, :96] * 255)
    mean, std = (np.reshape(about["inputs"]["image"][key], (3, 1, 1)) for key in ("mean", "std"))
    pred = torch.jit.load(tmp_path / "model.ts")(torch.tensor((he - mean) / std).float()[None])[0].clip(0, 1).numpy()
    black, white = (np.reshape(about["outputs"]["pred"]["targets"][0][key], (2, 1, 1)) for key in ("black", "white"))
    assert (
        np.abs(black + pred[:2] * (white - black) - load_model(both).only("IF").predict(he.astype("u1"), 0.5)).max() < 2
    )


def test_a_lone_float_target_keeps_its_type_and_the_plain_name(tmp_path):
    manifest = write_sections(tmp_path, {"target": ("markers", [])}, ("train", "val"), shape=(64, 96))
    for n in range(2):
        tifffile.imwrite(tmp_path / f"if{n}.ome.tif", section(n, (64, 96))[1][0].astype("f4") / 1e6, ome=True)
    options = "--manifest", manifest, "--output_dir", tmp_path / "model", *BRIEF, "--max_steps", 4
    vstain("train", "registain", *options, "--target_kind", "fluorescence")
    infer(tmp_path / "model", manifest, tmp_path)
    slide = open_slide(tmp_path / "he0.stained.ome.tif")
    assert (slide.dtype, slide.channels) == (np.float32, 1)
    assert 0 < slide.read().max() < 0.03
    options = "--input", manifest, "--output_ext", ".png", "--output_dir", tmp_path / "png"
    assert "write .ome.tif" in fails("infer", tmp_path / "model", *options)


@pytest.mark.parametrize(
    ("files", "options", "advice"),
    [
        ("markers", (), "--target_kind fluorescence"),
        ("trichrome", ("--target_kind", "fluorescence"), "--target_kind brightfield"),
    ],
)
def test_a_target_of_the_other_kind_gets_a_line_that_names_the_option(tmp_path, files, options, advice):
    manifest = write_sections(tmp_path, {"target": (files, [])}, ("train", "train", "val"))
    message = fails("train", "registain", "--manifest", manifest, "--output_dir", tmp_path / "model", *options)
    assert all(advice in line for line in message.splitlines())
