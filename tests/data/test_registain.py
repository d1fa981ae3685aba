import itertools
import json
import os

import numpy as np
import pytest
import tifffile
import torch

from monai_vstain.data import PairedPatches, PairedTrainingSet, StepLoader, colour_fit
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import GLASS, save_scan, save_stain, scan, stain, write_pairs


@pytest.fixture(scope="module")
def data(pairs):
    return PairedTrainingSet(pairs)


def patches_of(data, **options):
    return PairedPatches(data.train, data.train_scalings, **{"patch_size": 32} | options)


def test_what_a_model_stores_is_fitted_on_training_tissue(data, pairs):
    tissue = np.hstack(
        [open_slide(pairs.parent / f"af{n}.ome.tif").read()[:, :, :128].reshape(2, -1) for n in range(3)]
    )
    np.testing.assert_allclose(data.moments.mean, tissue.mean(axis=1), rtol=0.12)
    assert (data.channel_names, data.mpp, data.background) == (("DAPI", "TRITC"), 0.5, list(GLASS))
    assert data.glass.background == "dark"
    assert [row["id"] for row in data.record] == ["f0", "f1", "f2", "f3"]


def test_held_out_pixels_change_nothing_that_is_fitted(data, tmp_path):
    manifest = write_pairs(tmp_path)
    for n in (3, 4):
        save_scan(tmp_path / f"af{n}.ome.tif", scan((96, 192), 9 + n) * 3)
    other = PairedTrainingSet(manifest)
    assert (other.moments.mean == data.moments.mean).all()
    assert other.colour_map == data.colour_map


def test_all_bad_rows_are_listed_at_once(tmp_path):
    manifest = write_pairs(tmp_path, ["train"] * 11 + ["val"])
    (tmp_path / "af0.ome.tif").unlink()
    os.truncate(tmp_path / "he1.png", 9000)
    save_scan(tmp_path / "af2.ome.tif", scan((96, 192))[:1], names=None)
    save_stain(tmp_path / "he3.png", stain((96, 190)))
    save_scan(tmp_path / "af4.ome.tif", scan((96, 192)), mpp=None)
    save_scan(tmp_path / "af5.ome.tif", scan((96, 192)).astype(np.uint8))
    tifffile.imwrite(tmp_path / "he6.png", stain((96, 192))[0])
    with pytest.raises(InputError) as error:
        PairedTrainingSet(manifest)
    causes = ["no such file", "truncated", "has 1 channel,", "190 x 96", "no pixel size", "uint8", "is grey"]
    lines = str(error.value).splitlines()
    assert len(lines) == len(causes)
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 2):
        assert f"line {number}: " in line
        assert cause in line


def test_a_copy_of_a_training_image_cannot_be_a_test_row(tmp_path):
    manifest = write_pairs(tmp_path)
    (tmp_path / "af4.ome.tif").write_bytes((tmp_path / "af0.ome.tif").read_bytes())
    with pytest.raises(InputError, match="same image as a train row"):
        PairedTrainingSet(manifest)


def test_slide_scaling_pools_by_the_slide_column(tmp_path):
    manifest = write_pairs(tmp_path)
    save_scan(tmp_path / "af2.ome.tif", scan((96, 192), 2, 128) * 3)
    lines = manifest.read_text().splitlines()
    manifest.write_text("\n".join(f"{line},{slide}" for line, slide in zip(lines, ["slide", *"AABCD"], strict=True)))
    first, second, brighter = PairedTrainingSet(manifest, scaling="slide").train_scalings
    assert first is second
    np.testing.assert_allclose(brighter.mean / first.mean, 3, rtol=0.1)


def test_patches_favour_tissue_but_show_some_glass(tmp_path):
    manifest = write_pairs(tmp_path, ["train", "val"], (128, 640))
    save_scan(tmp_path / "af0.ome.tif", scan((128, 640), glass_from=128))
    save_stain(tmp_path / "he0.png", stain((128, 640), glass_from=128))
    patches = patches_of(PairedTrainingSet(manifest))
    assert 0.03 < np.mean([patches[n]["label"].min() > 0.9 for n in range(400)]) < 0.15


def test_input_and_target_turn_together_in_all_eight_ways(tmp_path):
    manifest = write_pairs(tmp_path, ["train", "val"], (64, 64))
    ramps = np.indices((64, 64)) + 90
    save_scan(tmp_path / "af0.ome.tif", ramps.astype(np.uint16))
    save_stain(tmp_path / "he0.png", ramps[[0, 1, 1]] / 255)
    data, seen = PairedTrainingSet(manifest), set()
    for patch in itertools.islice(patches_of(data), 100):
        scale = data.train_scalings[0]
        np.testing.assert_allclose(patch["image"].numpy() * scale.std + scale.mean, patch["label"][:2] * 255, atol=1e-3)
        seen.add(tuple(((patch["label"][:2, :2, :2] - patch["label"][:2, :1, :1]) * 255).round().ravel().tolist()))
    assert len(seen) == 8


def test_batches_follow_from_the_step_whatever_the_workers_or_cache(data):
    straight = list(itertools.islice(StepLoader(patches_of(data), 2), 6))
    resumed = StepLoader(patches_of(data, cache_mb=0), 2, num_workers=2)
    resumed.seek(4)
    assert all(torch.equal(a["image"], b["image"]) for a, b in zip(straight[4:], resumed, strict=False))
    assert not torch.equal(patches_of(data, seed=1)[0]["image"], straight[0]["image"][0])


@pytest.mark.parametrize(("name", "columns"), [("Ignore*", (300, 700)), ("Tumor", (-50, 300))])
def test_regions_keep_patches_and_fields_out(tmp_path, name, columns):
    manifest = write_pairs(tmp_path, ["train", "val"], (256, 640))
    marked = stain((256, 640))
    marked[:, :, 300:] = 0
    save_stain(tmp_path / "he0.png", marked)
    ring = [[columns[0], -9], [columns[1], -9], [columns[1], 300], [columns[0], 300], [columns[0], -9]]
    feature = {"geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": {"classification": {"name": name}}}
    (tmp_path / "r.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    header, train, val = manifest.read_text().splitlines()
    manifest.write_text(f"{header},regions\n{train},r.geojson\n{val},\n")
    data = PairedTrainingSet(manifest)
    assert min(patch["label"].min() for patch in itertools.islice(patches_of(data, anywhere=0.5), 300)) > 0
    assert 200 < max(left + width for (_, left), (_, width) in data.train[0].fields(512)) <= 300


def test_swapped_columns_are_refused(tmp_path):
    save_stain(tmp_path / "he.png", stain())
    save_stain(tmp_path / "dark.png", (1 - stain()) / 2)
    (tmp_path / "m.csv").write_text("input,target,split\nhe.png,dark.png,train\n")
    with pytest.raises(InputError, match="swap input and target"):
        PairedTrainingSet(tmp_path / "m.csv")


def test_many_rows_share_the_room_of_their_samples_and_fit_the_same(data, pairs, monkeypatch):
    sizes, fit = [], colour_fit.fit_background
    monkeypatch.setattr(colour_fit, "_FULL_SAMPLES", 1)
    monkeypatch.setattr(colour_fit, "fit_background", lambda samples: sizes.extend(samples) or fit(samples))
    thinned = PairedTrainingSet(pairs)
    assert sum(sample.inputs.shape[1] for sample in sizes) <= 4096
    assert (thinned.background, thinned.digest) == (data.background, data.digest)
    np.testing.assert_allclose(thinned.colour_map, data.colour_map, atol=0.02)
