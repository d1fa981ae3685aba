import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from monai_vstain.data import FlatnessCurriculum, ScanPatches, ScanTrainingSet
from monai_vstain.data.msr import flatness
from monai_vstain.networks import halvings
from monai_vstain.transforms import RandScanDegradation, RandStainJitter
from monai_vstain.utils import InputError
from tests.helpers import stain
from tests.scans import reduced, save_rgb, to_bytes, write_scans


def one_scan(folder, pixels, **columns):
    save_rgb(folder / "a.ome.tif", pixels, 0.25)
    columns |= {"image": "a.ome.tif", "split": "train"}
    (folder / "a.csv").write_text(f"{','.join(columns)}\n{','.join(columns.values())}\n")
    return ScanTrainingSet(folder / "a.csv").train


def test_a_20x_image_teaches_two_scales_of_a_5x_model(tmp_path):
    data = ScanTrainingSet(write_scans(tmp_path, sizes=(0.25, 0.5, 0.25, 0.25)))
    assert (data.mpp, [scan.scale for scan in data.train], data.scales) == (2.0, [8, 4], [2, 4, 8])
    patches = ScanPatches(data.train, 16, jitter=RandStainJitter(), warp=0.5)
    items = [patches[index] for index in range(12)]
    assert {tuple(item["known"].tolist()) for item in items} == {(True, True, True), (True, True, False)}
    for item in items:
        assert bool(item["x8"].any()) == bool(item["known"][2])
        assert (halvings(item["x4"][None], 4)[0][0].clamp(0, 1) - item["image"]).abs().max() <= 0.501 / 255
    assert torch.equal(patches[3]["x8"], items[3]["x8"])


def test_a_warp_turns_and_zooms_without_shear(tmp_path):
    """On ramps down and across, the two gradients stay square to each other and equally long."""
    ramps = np.concatenate([np.indices((256, 256)), np.full((1, 256, 256), 200)]).astype(np.uint8)
    scans = one_scan(tmp_path, ramps)
    patches, angles = ScanPatches(scans, 4, warp=1.0, zoom=1.25), []
    for seed in range(8):
        patch = patches._warped(scans[0].target, np.array([100.0, 140.0]), 8, np.random.default_rng(seed)) * 255
        assert patch[:2].mean(dim=(1, 2)).tolist() == pytest.approx([99.5, 139.5], abs=0.01)
        steps = torch.stack([patch[:2].diff(dim=axis).mean(dim=(1, 2)) for axis in (1, 2)])
        torch.testing.assert_close(steps @ steps.T, torch.eye(2) * steps.det().abs(), atol=1e-3, rtol=0)
        assert 0.8 <= steps.det().abs().sqrt() <= 1.25
        angles.append(float(steps[0, 1]))
    assert np.ptp(angles) > 1


def test_a_real_input_is_cut_as_it_is_and_gives_the_target_its_colour(tmp_path):
    data = ScanTrainingSet(write_scans(tmp_path, real=True))
    patches, stored = ScanPatches(data.train[:1], 32, RandScanDegradation(), warp=1.0), data.train[0].input.read()
    for item in (patches[index] for index in range(4)):
        assert np.array_equal(np.sort(to_bytes(item["image"].numpy()), axis=None), np.sort(stored, axis=None))
        assert (halvings(item["x8"][None], 8)[0][0] - item["image"]).abs().mean() < 0.5 / 255


def test_excluded_regions_reach_no_patch(tmp_path):
    pixels = to_bytes(stain((256, 512)))
    pixels[:, :, 300:] = 0
    ring = [[300, 0], [512, 0], [512, 256], [300, 256], [300, 0]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    (tmp_path / "r.geojson").write_text(json.dumps(feature | {"properties": {"name": "Exclude"}}))
    patches = ScanPatches(one_scan(tmp_path, pixels, regions="r.geojson"), 16, warp=1.0)
    assert min(patches[index]["x8"].min() for index in range(40)) > 0


def test_the_curriculum_follows_the_papers_steps_and_rejects_flat_patches(tmp_path):
    assert flatness(torch.tensor([[0.0, 0.4], [0.0, 0.4]]).expand(3, 2, 2)) == pytest.approx(0.2)
    curriculum = FlatnessCurriculum()
    curriculum.attach(SimpleNamespace(max_steps=60000, max_minutes=None, loader=SimpleNamespace(batch_size=2)))
    epochs = (0, 4.9, 5.1, 52, 119)
    assert [curriculum.threshold(int(epoch * 1000)) for epoch in epochs] == pytest.approx([0, 0, 0.01, 0.1, 0.15])

    pixels = to_bytes(stain((256, 512)))
    pixels[:, :, 256:] = pixels[:, :, 256:] // 16 + 150
    scans = one_scan(tmp_path, pixels)
    plain, picky = ScanPatches(scans, 8), ScanPatches(scans, 8, curriculum=curriculum)
    indices = range(16000, 16012)
    assert min(flatness(plain[n]["image"]) for n in indices) < 0.03 <= min(flatness(picky[n]["image"]) for n in indices)


def test_each_part_of_the_degradation_does_what_it_says():
    image = torch.from_numpy(stain((128, 128)))

    def degraded(image, **given):
        transform = RandScanDegradation(**{"blur_px": (0, 0), "noise": (0, 0), "lossless": 1} | given)
        return transform.set_random_state(0)(image)

    clean = degraded(image)
    assert (clean - halvings(image[None], 2)[0][0]).abs().max() <= 0.501 / 255
    assert degraded(torch.full((3, 128, 128), 0.25), noise=(0.04, 0.04)).std() == pytest.approx(0.02, rel=0.05)
    wave = 0.5 + 0.3 * torch.cos(torch.arange(0.5, 128) * torch.pi / 8).expand(3, 128, 128)
    kept = degraded(wave, blur_px=(1, 1)).std() / degraded(wave).std()
    assert kept == pytest.approx(np.exp(-((np.pi / 4) ** 2) / 2), abs=0.01)
    good, poor = ((degraded(image, quality=(q, q), lossless=0) - clean).abs().mean() for q in (95, 30))
    assert 0 < good < poor
    for spared in ({"sharp": 1}, {"clean": 1, "lossless": 0}):
        assert torch.equal(degraded(image, blur_px=(1, 1), noise=(0.1, 0.1), **spared), clean)


def test_all_bad_rows_are_listed(tmp_path):
    manifest, high = write_scans(tmp_path), to_bytes(stain((256, 256)))
    save_rgb(tmp_path / "coarse.ome.tif", high, 2.0)
    save_rgb(tmp_path / "small.ome.tif", high[:, :200], 0.25)
    save_rgb(tmp_path / "unsized.ome.tif", high, None)
    save_rgb(tmp_path / "half.ome.tif", reduced(high)[:, :, :16], 2.0)
    rows = ("coarse.ome.tif,", "small.ome.tif,", "unsized.ome.tif,", "high0.ome.tif,half.ome.tif")
    manifest.write_text(manifest.read_text() + "".join(f"g{n},{row},Q,train\n" for n, row in enumerate(rows)))
    with pytest.raises(InputError) as error:
        ScanTrainingSet(manifest)
    causes = ("nothing to enlarge to", "under 32 px", "has no pixel size", "does not cover")
    assert all(cause in line for cause, line in zip(causes, str(error.value).splitlines(), strict=True))
