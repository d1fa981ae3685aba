import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.data.geojson import read_shapes
from monai_vstain.inferers import SlideInferer
from monai_vstain.models import make_model, trust_pass
from monai_vstain.networks import AttentionUNet, TransUNet
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import tissue_moments
from monai_vstain.utils import InputError
from tests.helpers import fails, livened, save_scan, save_stain, scan, stain, texture, vstain, write_pairs
from tests.registration.sections import read_table

ENDINGS = ("json", "geojson", "png")


@pytest.fixture
def infer(run_folder, tmp_path):
    return lambda source, *more, model=run_folder: (
        *("infer", model, "--input", source, "--output_dir", tmp_path / "out"),
        *more,
    )


@pytest.fixture(scope="module")
def model(run_folder):
    return load_model(run_folder)


def stored(folder):
    return [(folder / f"a.trust.{ending}").read_bytes() for ending in ENDINGS]


def blurred(pixels):
    return ndimage.gaussian_filter(pixels, (0, 2.5, 2.5))


def dark_field(seed, shape=(192, 192)):
    """A simulated 8-bit RGB scan, dim and blue."""
    common = texture(shape, 1, seed)
    channels = [level + 12 * common + 5 * texture(shape, 0.7, seed + level) for level in (45, 70, 100)]
    return np.stack(channels).clip(0, 255).astype(np.uint8)


def calibrated(like, channels=3, scaling="fixed", build=None):
    """An untrained model, calibrated on the first channels of :func:`dark_field` alone."""
    train, val = (ArraySlide(dark_field(seed, (512, 512))[:channels]) for seed in (1, 2))
    known = {"mean": [45.0, 70.0, 100.0][:channels], "std": [13.0] * channels, "channel_names": [""] * channels}
    blank = {"mpp": None, "input_background": None, "tissue_range": None, "colour_map": [[0.0] * (channels + 1)] * 3}
    facts = replace(like.facts, dtype="uint8", scaling=scaling, quality=None, **known, **blank)
    torch.manual_seed(0)
    model = make_model(facts, build() if build else livened(AttentionUNet(channels, channels=(4, 8), depth=1)))
    return make_model(model.calibrate(*([(*model.locate_tissue(s), None)] for s in (train, val))), model.network)


@pytest.fixture(scope="module")
def rgb_model(model):
    return calibrated(model)


def edited(run_folder, folder, **facts):
    shutil.copytree(run_folder, folder, ignore=shutil.ignore_patterns("checkpoints", "report"))
    path = folder / "configs/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | facts))
    return folder


def test_each_slide_gets_its_verdict_and_a_mistake_its_reason(infer, model, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    pixels = scan((256, 384), 7, glass_from=256)
    save_scan(tmp_path / "in/a.ome.tif", pixels)
    save_scan(tmp_path / "in/b.ome.tif", pixels[::-1])
    vstain(*infer(tmp_path / "in", "--min_quality", 0))
    good, bad = (json.loads((tmp_path / f"out/{name}.trust.json").read_text()) for name in "ab")
    assert (good["verdict"], bad["verdict"], bad["format_version"]) == ("ok", "review", 1)
    assert (good["input_fits"], bad["input_fits"], good["input_size"]) == (True, False, [384, 256])
    assert good["flagged_fraction"] <= 0.1 < 0.9 < bad["flagged_fraction"]
    assert good["tissue_px"] == pytest.approx(256 * 256, rel=0.1)
    assert good["expected_agreement"] == pytest.approx(model.facts.quality["agreement"], abs=1e-3)
    assert (good["measured"]["rows"], good["measured"]["patients"]) == ("val", 1)
    printed = capsys.readouterr().out
    assert "they fit in the order 1,0" in bad["reason"]
    assert f"Trust in b: review. {bad['reason']}" in printed
    assert "To review, 1 of 2 slides: b\n" in printed
    assert open_slide(tmp_path / "out/a.trust.png").provenance["synthetic"] == "true"
    assert [row["name"] for row in read_table(tmp_path / "out/in.stained.csv")] == ["b", "a"]

    stain_time = (tmp_path / "out/a.stained.ome.tif").stat().st_mtime_ns
    vstain(*infer(tmp_path / "in", "--min_quality", 1))
    strict = json.loads((tmp_path / "out/a.trust.json").read_text())
    assert (strict["verdict"], strict["input_fits"]) == ("review", True)
    assert "The model is not good enough" in strict["reason"]
    assert (tmp_path / "out/a.stained.ome.tif").stat().st_mtime_ns == stain_time
    assert "from 0 to 1" in fails(*infer(tmp_path / "in", "--min_quality", 80))


@pytest.fixture(scope="module")
def remeasured(run_folder, tmp_path_factory):
    """A copy of the model that lost its measurements, with its verdict then, and that was measured on new pairs."""
    root = tmp_path_factory.mktemp("remeasured")
    folder = edited(run_folder, root / "model", quality=None, input_fit=None)
    before = load_model(folder).assess(scan((192, 192), 9), mpp=0.5, min_quality=0)
    manifest = write_pairs(root / "pairs", ["test"] * 2, (192, 288))
    manifest.write_text(manifest.read_text().replace(",P", ",Q"))
    vstain("evaluate", folder, "--manifest", manifest, "--output_dir", root / "scores", "--store")
    return folder, before


def test_a_test_set_gives_a_stored_model_its_quality(remeasured, model):
    folder, before = remeasured
    after, scores = load_model(folder), json.loads((folder.parent / "scores/metrics.json").read_text())["metrics"]
    assert (before.verdict, before.input_fits, before.promise.expected.recall) == ("review", True, None)
    assert "--store" in before.explain()
    stored = after.facts.quality
    assert (stored["rows"], stored["patients"], stored["patients_in_training"]) == ("test", 2, False)
    assert stored["recall"] == pytest.approx(scores["nuclei_recall"], abs=1e-4)
    assert after.id == model.id
    assert "order 1,0" in after.assess(scan((256, 256), 9)[::-1], mpp=0.5).explain()
    assert "Calibration of p_real" in (folder.parent / "scores/report.html").read_text()


def test_rows_that_it_trained_on_are_never_stored(run_folder, pairs, tmp_path):
    folder, manifest = edited(run_folder, tmp_path / "model"), tmp_path / "seen.csv"
    manifest.write_text(f"input,target\n{pairs.parent / 'af0.ome.tif'},{pairs.parent / 'he0.png'}\n")
    before = (folder / "configs/model.json").read_bytes()
    assert "trained on every row" in fails(
        "evaluate", folder, "--manifest", manifest, "--output_dir", tmp_path, "--store"
    )
    assert (folder / "configs/model.json").read_bytes() == before


@pytest.mark.parametrize("ending", [".ome.tif", ".png"])
def test_a_stain_carries_its_expectation_and_gives_each_nucleus_its_probability(infer, remeasured, tmp_path, ending):
    vstain(*infer(save_scan(tmp_path / "a.ome.tif", scan((256, 256), 9)), "--output_ext", ending, model=remeasured[0]))
    stained = (tmp_path / f"out/a.stained{ending}").rename(tmp_path / f"moved{ending}")
    recall = json.loads((tmp_path / "out/a.trust.json").read_text())["expected_recall"]
    assert float(open_slide(stained).provenance["expected_recall"]) == recall
    vstain(*infer(stained, model="nuclei"))
    chances = [float(row["p_real"]) for row in read_table(tmp_path / "out/moved.nuclei.csv")]
    features = json.loads((tmp_path / "out/moved.nuclei.geojson").read_text())["features"]
    assert [one["properties"]["measurements"]["p_real"] for one in features] == pytest.approx(chances, abs=1e-3)
    assert np.mean(chances) == pytest.approx(load_model(remeasured[0]).facts.quality["precision"], abs=0.1)
    counts = json.loads((tmp_path / "out/moved.nuclei.json").read_text())["morphometry"]
    assert counts["corrected_count"] == pytest.approx(sum(chances) / recall, abs=0.2)
    assert counts["corrected_count_low"] < counts["corrected_count"] < counts["corrected_count_high"]


@pytest.mark.parametrize("in_report", [False, True])
def test_a_model_whose_training_failed_is_refused(infer, run_folder, tmp_path, in_report):
    folder = edited(run_folder, tmp_path / "failed", failure="inverted")
    if in_report:  # As the first release stored it.
        path = folder / "configs/model.json"
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "failure"}))
        (folder / "report").mkdir()
        (folder / "report/metrics.json").write_text(json.dumps({"failure": "INVERTED", "inverted": "nuclei"}))
    assert "its stain is inverted" in fails(*infer(save_scan(tmp_path / "a.ome.tif", scan()), model=folder))
    assert not (tmp_path / "out").exists()


def test_ink_and_tissue_that_a_broken_copy_cut_off_do_not_fit(model):
    on_grid, mask = model.locate_tissue(model.open(ArraySlide(scan((256, 256), 7), (0.5, 0.5))))
    upper = mask.cells & (np.indices(mask.cells.shape)[0] < len(mask.cells) // 4)
    inked, cut = (
        model.trust_of(model.stain(on_grid, replace(mask, **{k: upper})), (256, 256)) for k in ("inked", "cut_off")
    )
    assert (inked.fractions["ink"], inked.input_fits) == (pytest.approx(0.25, abs=0.03), False)
    assert "missing chunks" in cut.input_reason


def test_local_damage_is_outlined_in_the_inputs_pixels_with_its_reason(model, tmp_path):
    pixels = scan((384, 512), 7)
    pixels[:, 64:192, 320:448] = blurred(pixels)[:, 64:192, 320:448]
    pixels[:, 256:320, 64:128] = np.minimum(4.0 * pixels[:, 256:320, 64:128], pixels.max())
    fine = save_scan(tmp_path / "a.ome.tif", pixels.repeat(2, axis=1).repeat(2, axis=2), mpp=0.25)
    model.predict_slide(fine, tmp_path / "a.stained.png")
    path = tmp_path / "a.trust.geojson"
    boxes = [
        (feature["properties"]["classification"]["name"], *shape.rings[0].min(axis=0), *shape.rings[0].max(axis=0))
        for feature, shape in zip(json.loads(path.read_text())["features"], read_shapes(path), strict=True)
    ]
    assert ("saturated", 512, 128, 640, 256) in boxes
    assert ("out of focus", 128, 640, 384, 896) in boxes


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda pixels: pixels // 2, "exposure seems about 0.5 times"),
        (lambda pixels: (2.0 * pixels).clip(0, 255).astype(np.uint8), "exposure seems about 2 times"),
        (lambda pixels: pixels[[1, 2, 0]], "order 2,0,1"),
        (lambda pixels: pixels[[1, 1, 1]], "grey image saved as RGB"),
        (lambda pixels: (255 * stain((192, 192))).astype(np.uint8), "stained already"),
        (np.zeros_like, "no tissue"),
    ],
)
def test_whole_slide_mistakes_are_named(rgb_model, mistake, words):
    assert rgb_model.assess(dark_field(3)).input_fits
    trust = rgb_model.assess(mistake(dark_field(3)))
    assert not trust.input_fits
    assert words in trust.explain()


def test_burnt_out_tissue_does_not_pass_for_glass(rgb_model):
    pixels = dark_field(3, (256, 256))
    pixels[:, 64:192, 64:192] = 255
    assert not rgb_model.locate_tissue(ArraySlide(pixels))[1].cells.all()
    assert rgb_model.assess(pixels).fractions["saturated"] == pytest.approx(0.25, abs=0.05)


def test_a_slide_with_its_own_scaling_may_have_any_exposure(model):
    own = calibrated(model, scaling="slide")
    assert own.assess(dark_field(3) * np.float32(40)).input_fits
    assert "grey image" in own.assess(dark_field(3)[[1, 1, 1]]).explain()
    pooled = tissue_moments(*own.locate_tissue(ArraySlide(dark_field(3) * 2.0))).scaling()
    assert not own.assess(dark_field(3), scale=pooled).input_fits


@pytest.mark.parametrize("build", [None, lambda: TransUNet(1, channels=(4, 8), layers=1, heads=1)])
def test_one_grey_channel_is_enough_for_any_generator(model, build):
    grey, pixels = calibrated(model, 1, build=build), dark_field(3)[:1]
    assert grey.assess(pixels).input_fits
    assert grey.assess(blurred(pixels)).fractions["out of focus"] == 1
    for rows, columns in [(17, 33), (1, 190)]:
        assert "no tissue" in grey.assess(pixels[:, :rows, :columns]).explain()


def test_the_map_does_not_depend_on_the_tile_size_or_on_distant_tissue(model, tmp_path):
    pixels = scan((130, 1300), 7)
    pixels[:, :, 900:1100] = blurred(pixels)[:, :, 900:1100]
    source = save_scan(tmp_path / "a.ome.tif", pixels)
    for side in (100, 2048):
        tiled = make_model(model.facts, model.network, SlideInferer(side))
        tiled.predict_slide(source, tmp_path / f"{side}/a.stained.ome.tif")
    assert stored(tmp_path / "100") == stored(tmp_path / "2048")
    whole, part = model.assess(source), model.assess(pixels[:, :, 768:], mpp=0.5)
    np.testing.assert_allclose(part.score, whole.score[:, 12:], atol=1e-3)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_map_resumes_to_the_same_files(model, tmp_path, monkeypatch, damaged):
    source, output = save_scan(tmp_path / "a.ome.tif", scan((64, 3500))), tmp_path / "out/a.stained.ome.tif"
    model.predict_slide(source, tmp_path / "straight/a.stained.ome.tif")
    real, blocks = trust_pass._Gauge.measure, []

    def measure(self, window, *more):
        blocks.append(window.left)
        if len(blocks) == 3:
            raise KeyboardInterrupt
        return real(self, window, *more)

    monkeypatch.setattr(trust_pass._Gauge, "measure", measure)
    monkeypatch.setattr(trust_pass, "_CHECKPOINT_S", 0)
    with pytest.raises(KeyboardInterrupt):
        model.predict_slide(source, output)
    assert all(name.endswith((".part", ".resume")) for name in os.listdir(output.parent))
    if damaged:
        os.truncate(output.with_name("a.trust.resume"), 500)
    model.predict_slide(source, output)
    assert sorted(blocks[3:]) == ([0, 1024, 2048, 3072] if damaged else [2048, 3072])
    assert stored(output.parent) == stored(tmp_path / "straight")
    assert len(os.listdir(output.parent)) == 4


def test_a_map_is_added_to_a_finished_stain_and_never_outlives_it(infer, tmp_path):
    source, result = save_scan(tmp_path / "a.ome.tif", scan()), tmp_path / "out/a.stained.ome.tif"
    vstain(*infer(source, "--trust", "false"))
    assert os.listdir(result.parent) == [result.name]
    first = result.stat().st_mtime_ns
    vstain(*infer(source))
    assert (result.stat().st_mtime_ns, len(os.listdir(result.parent))) == (first, 4)
    save_scan(source, scan(seed=1))
    vstain(*infer(source, "--trust", "false", "--overwrite"))
    assert os.listdir(result.parent) == [result.name]


def test_other_files_and_inputs_are_not_overwritten(model, rgb_model, tmp_path):
    source, theirs = save_scan(tmp_path / "a.ome.tif", scan()), tmp_path / "a.trust.geojson"
    theirs.write_text("drawn by hand")
    with pytest.raises(InputError, match=r"a\.trust\.geojson: exists.*--overwrite"):
        model.predict_slide(source, tmp_path / "a.stained.png")
    model.predict_slide(source, tmp_path / "a.stained.png", trust=False)
    assert theirs.read_text() == "drawn by hand"
    picture = save_stain(tmp_path / "b.trust.png", dark_field(3) / 255)
    with pytest.raises(InputError, match="is both an input and a result"):
        rgb_model.predict_slide(picture, tmp_path / "b.stained.png", overwrite=True)


def test_a_model_without_a_calibration_still_stains_and_says_so(infer, run_folder, tmp_path, capsys):
    old = edited(run_folder, tmp_path / "old", trust=None)
    vstain(*infer(save_scan(tmp_path / "a.ome.tif", scan()), model=old))
    assert os.listdir(tmp_path / "out") == ["a.stained.ome.tif"]
    assert "no trust calibration" in capsys.readouterr().out
    with pytest.raises(InputError, match="no trust calibration"):
        load_model(old).assess(scan(), mpp=0.5)


def test_a_damaged_calibration_gets_one_line_with_a_way_out(infer, model, run_folder, tmp_path):
    broken = edited(run_folder, tmp_path / "broken", trust=model.facts.trust | {"centre": [1]})
    arguments = infer(save_scan(tmp_path / "a.ome.tif", scan()), model=broken)
    (line,) = fails(*arguments).splitlines()
    assert "model.json" in line
    assert "--trust false" in line
    vstain(*arguments, "--trust", "false")
    assert os.listdir(tmp_path / "out") == ["a.stained.ome.tif"]


def test_nuclei_of_a_stain_whose_scan_did_not_fit_get_no_corrected_count(infer, remeasured, tmp_path):
    vstain(*infer(save_scan(tmp_path / "a.ome.tif", scan((256, 256), 9)[::-1].copy()), model=remeasured[0]))
    cause = json.loads((tmp_path / "out/a.trust.json").read_text())["input_reason"]
    vstain(*infer(tmp_path / "out/a.stained.ome.tif", model="nuclei"))
    summary = json.loads((tmp_path / "out/a.stained.nuclei.json").read_text())
    assert cause
    assert (summary["input_fits"], summary["morphometry"]["corrected_count"]) == (False, None)
    assert summary["input_reason"].endswith(cause)


@pytest.mark.parametrize("tile_size", [1024, 2048])
def test_the_map_takes_the_pixels_that_staining_reads(model, tmp_path, monkeypatch, tile_size):
    source = save_scan(tmp_path / "a.ome.tif", scan((1040, 2100)))
    wanted = model.assess(source)
    monkeypatch.setattr(trust_pass._Gauge, "read", None)
    make_model(model.facts, model.network, SlideInferer(tile_size)).predict_slide(
        source, tmp_path / "a.stained.ome.tif"
    )
    assert json.loads((tmp_path / "a.trust.json").read_text())["flagged_by_reason"] == wanted.fractions


@pytest.mark.parametrize("shape", [(300, 300), (2, 2), (7, 9), (3, 900)])
def test_a_measured_model_expects_nothing_of_a_slide_without_tissue_to_judge(model, infer, tmp_path, shape):
    assert model.quality
    vstain(*infer(save_scan(tmp_path / "a.ome.tif", scan(shape, glass_from=0 if shape[0] > 99 else None))))
    found = json.loads((tmp_path / "out/a.trust.json").read_text())
    assert (found["verdict"], found["expected_agreement"]) == ("review", None)
    assert "no tissue" in found["reason"]


def test_a_white_margin_round_a_dark_field_is_stained_as_a_black_one_is(rgb_model):
    white, black = (np.pad(dark_field(3), [(0, 0), (70, 90), (100, 60)], constant_values=v) for v in (255, 0))
    np.testing.assert_array_equal(rgb_model.predict(white), rgb_model.predict(black))


@pytest.mark.parametrize("ending", [".ome.tif", ".png", ".ome.zarr", ".dcm"])
def test_a_stain_says_that_its_scan_was_damaged_in_part(model, tmp_path, ending):
    pixels = scan((256, 384), 7)
    pixels[:, 64:192, 64:192] = blurred(pixels)[:, 64:192, 64:192]
    made = model.predict_slide(save_scan(tmp_path / "a.ome.tif", pixels), tmp_path / f"a.stained{ending}")
    reason = json.loads((tmp_path / "a.trust.json").read_text())["input_reason"]
    assert open_slide(made).provenance["input_reason"] == reason == "Part of it is damaged or unfamiliar."
