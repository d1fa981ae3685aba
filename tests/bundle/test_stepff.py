import csv
import json
import shutil
from unittest.mock import Mock

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn import metrics

from monai_vstain import load_model
from monai_vstain.bundle import bundle_folder, run_bundle
from monai_vstain.data import Classes, Row, Tile, lay_tiles
from monai_vstain.engines import StepFFTrainer, TileReader
from monai_vstain.engines.stepff.chain import _polarity, new_chain
from monai_vstain.models import ChainSettings, EcutModel, TileChain
from monai_vstain.networks import resnet18_trunk
from monai_vstain.slides import ArraySlide
from monai_vstain.transforms import simulate_label_free
from tests.cli.test_regions import save_regions
from tests.helpers import GLASS, fails, painted, save_scan, save_stain, scan, scattered, vstain
from tests.trainings import trainings

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
SMALL = ("--folds", 3, "--batch_size", 4, "--device", "cpu", "--field_size", 48)
CONFIGS = bundle_folder("stepff") / "configs"


def tissue(label, seed, shape=(48, 96)):
    """Simulated H&E whose nuclei are sparse, or crowded."""
    return painted(scattered(shape, seed, pitch=15 if label == "crowded" else 30))


def scanned(image, seed=0):
    glass = np.broadcast_to(np.reshape(GLASS, (3, 1, 1)) / 255, image.shape)
    return simulate_label_free(np.dstack([image, glass]), np.random.default_rng(seed))[..., : image.shape[2]].copy()


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def without(rows, *columns):
    return [{key: value for key, value in row.items() if key not in columns} for row in rows]


def report_in(folder):
    return json.loads((folder / "metrics.json").read_text()), pd.read_csv(folder / "metrics.csv")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Six patients, each with a row of each class, spelled in several ways."""
    folder, found = tmp_path_factory.mktemp("classes"), []
    for n in range(12):
        label = ("sparse", "crowded")[n % 2]
        image = tissue(label, n)
        files = {
            "input": save_scan(folder / f"af{n}.ome.tif", scanned(image, n)),
            "image": save_stain(folder / f"he{n}.png", image),
        }
        spelled = {2: "Sparse", 3: " CROW DED"}.get(n, label)
        reader = "" if n == 0 else "sparse" if n == 1 else label
        found.append({"id": f"f{n}", **files, "label": spelled, "group": f"P{n // 2}", "mpp": 0.5, "Dr <A>": reader})
    return found


@pytest.fixture(scope="module")
def chain_run(rows, run_folder, tmp_path_factory):
    """The whole chain with every arm, moved away from its stainer. One patient has no real H&E."""
    folder = tmp_path_factory.mktemp("chain")
    manifest = write_table(folder / "m.csv", [row | {"image": ""} if row["group"] == "P5" else row for row in rows])
    stainer = shutil.copytree(run_folder, folder / "stainer")
    options = "--stainer", stainer, "--arms", "all", "--readers", "dr <a>", "--max_steps", 24, "--learning_rate", 0.01
    vstain("train", "stepff", "--manifest", manifest, "--output_dir", folder / "made", *SMALL, *options)
    shutil.rmtree(stainer)
    shutil.rmtree(folder / "made/checkpoints")
    return (folder / "made").rename(folder / "run")


def test_the_chain_learns_and_reports_every_arm_out_of_fold(chain_run):
    summary, tiles = report_in(chain_run / "report")
    assert (summary["classes"], summary["rows"], len(tiles)) == (["crowded", "sparse"], "out-of-fold", 24)
    assert summary["metrics"]["auroc"] == pytest.approx(metrics.roc_auc_score(tiles.label == "sparse", tiles.p_sparse))
    assert summary["metrics"]["auroc"] > 0.95
    counts = {arm: part["tiles"]["count"] for arm, part in summary["arms"].items()}
    assert counts == {"full": 24, "label_free": 24, "virtual": 24, "real": 20, "both": 24, "features": 24}
    assert (summary["patients"]["count"], set(tiles.groupby("group").fold.nunique())) == (12, {1})
    crowded, sparse = (tiles[tiles.label == name] for name in ("crowded", "sparse"))
    assert crowded.label_free_count.min() > sparse.label_free_count.max()


def test_the_report_compares_readers_and_names_the_stainers_patients(chain_run):
    summary, _ = report_in(chain_run / "report")
    reader = next(pair for pair in summary["readers"] if (pair["first"], pair["second"]) == ("Dr <A>", "label"))
    assert (reader["pairs"], reader["kappa"]) == (
        11,
        pytest.approx(50 / 61),
    )  # 10 of 11 agree, and 60 of 121 by chance.
    assert any("stainer was trained on 4 of the scored patients (P0, P1, P2, P3)" in note for note in summary["notes"])
    assert "Dr &lt;A&gt;" in (page := (chain_run / "report/report.html").read_text())
    assert "Dr <A>" not in page
    assert all("CC BY 4.0" in (chain_run / name).read_text() for name in ("docs/README.md", "LICENSE"))


def test_the_moved_folder_repeats_its_scores_and_keeps_its_stain(chain_run, run_folder, rows, tmp_path):
    vstain("evaluate", chain_run, "--manifest", chain_run.parent / "m.csv", "--output_dir", tmp_path, "--by", "group")
    (summary, again), (_, first) = report_in(tmp_path), report_in(chain_run / "report")
    assert (summary["rows"], len(summary["by"]["values"])) == ("out-of-fold", 6)
    columns = ["p_sparse", "real_p_sparse", "virtual_count", "fold"]
    np.testing.assert_allclose(again[columns], first[columns], atol=1e-4)
    assert load_model(chain_run).chain.stainer.id == load_model(run_folder).id


def test_a_slide_gets_tiles_a_map_and_a_row(chain_run, tmp_path):
    image = np.dstack([tissue("sparse", 50, (96, 96)), tissue("crowded", 51, (96, 96))])
    image = np.dstack([image, np.broadcast_to(np.reshape(GLASS, (3, 1, 1)) / 255, (3, 96, 192))])
    pixels, slide = scanned(image), save_scan(tmp_path / "s.ome.tif", scanned(image.repeat(2, 1).repeat(2, 2)), 0.25)
    vstain("infer", chain_run, "--input", slide, "--output_dir", tmp_path / "out")
    features = json.loads((tmp_path / "out/s.classes.geojson").read_text())["features"]
    found = {tuple(f["geometry"]["coordinates"][0][2]): f["properties"]["classification"]["name"] for f in features}
    assert found == {(x, y): "sparse" if x <= 192 else "crowded" for x in (96, 192, 288, 384) for y in (96, 192)}
    picture = np.asarray(Image.open(tmp_path / "out/s.classes.png")).astype(int)
    redness = picture[..., 0] - picture[..., 1]
    assert redness[:, 200:380].max() < redness[:, :190].min()  # The second class is the purple one.
    assert not redness[:, 400:760].any()

    model, table = load_model(chain_run), pd.read_csv(tmp_path / "out/predictions.csv")
    assert list(table)[:4] == ["id", "label", "p_crowded", "p_sparse"]
    assert table.p_sparse[0] == pytest.approx(
        np.mean([f["properties"]["measurements"]["p_sparse"] for f in features]), abs=1e-5
    )
    first = features[0]["properties"]["measurements"]["p_sparse"]
    assert model.predict_region(slide, (0, 0), (96, 96))[1] == pytest.approx(first, abs=1e-3)
    assert model.predict(pixels[..., 96:192], mpp=0.5).argmax() == 0
    assert np.isnan(model.predict_region(slide, (0, 600), (96, 96))).all()

    vstain(
        "infer", chain_run, "--input", slide, "--output_dir", tmp_path / "small", "--tile_size", 32, "--batch_size", 3
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "small/predictions.csv"), table, atol=1e-3)
    vstain("infer", chain_run, "--input", save_scan(tmp_path / "t.ome.tif", pixels), "--output_dir", tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out/predictions.csv").id) == ["s", "t"]
    assert "--overwrite" in fails("infer", chain_run, "--input", slide, "--output_dir", tmp_path / "out", "--mpp", 0.3)
    with pytest.raises(ValueError, match="--overwrite"):
        model.predict_slide(ArraySlide(pixels, (0.5, 0.5)), tmp_path / "out/s.classes.geojson")


def test_a_fold_has_no_effect_on_the_network_that_scores_it(rows, tmp_path):
    """Not on its weights, its input scaling, its stopping or its temperature."""
    folded = [row | {"fold": n // 4} for n, row in enumerate(without(rows, "image"))]
    other = [
        row
        | {"input": save_scan(tmp_path / f"{n}.ome.tif", scanned(tissue("crowded", 90 + n)) // 2), "label": "sparse"}
        for n, row in enumerate(folded[:4])
    ]
    members = []
    for name, table in (("a", folded), ("b", other + folded[4:])):
        options = "--output_dir", tmp_path / name, "--counter", "classical", "--nuclei", "dark", "--max_steps", 4
        vstain("train", "stepff", "--manifest", write_table(tmp_path / f"{name}.csv", table), *SMALL, *options)
        members.append(load_model(tmp_path / name).network.members)
    torch.testing.assert_close(members[0][0].state_dict(), members[1][0].state_dict(), atol=0, rtol=0)
    assert members[0][0].temperature != 1
    assert not torch.equal(members[0][1].feature_mean, members[1][1].feature_mean)


def test_regions_name_any_number_of_classes_and_new_patients_get_the_ensemble(tmp_path):
    def area(name, left):
        ring = [[left, 0], [left + 48, 0], [left + 48, 48], [left, 48], [left, 0]]
        return {
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"classification": {"name": name}},
        }

    (tmp_path / "r.geojson").write_text(json.dumps([area("$a", 0), area("=b", 48), area("c", 96)]))
    table = [
        {"image": save_stain(tmp_path / f"{n}.png", tissue("sparse", n, (48, 192))), "regions": "r.geojson"}
        | {"group": n, "split": "test" if n == 3 else "train"}
        for n in range(4)
    ]
    shared = "--manifest", write_table(tmp_path / "m.csv", table), "--output_dir"
    vstain("train", "stepff", *shared, tmp_path / "run", *SMALL, "--max_steps", 1)
    vstain("evaluate", tmp_path / "run", *shared, tmp_path / "scores")
    summary, tiles = report_in(tmp_path / "scores")
    assert (summary["rows"], list(tiles.label), list(tiles.x)) == ("test", ["$a", "'=b", "c"], [0, 48, 96])
    assert tiles.fold.isna().all()
    configs = {"meta_file": "metadata.json", "config_file": "inference.json"}
    monai.bundle.verify_net_in_out("network_def", **{k: str(tmp_path / "run/configs" / v) for k, v in configs.items()})
    assert "was trained on 0" in fails(
        "train", "stepff", *shared, tmp_path / "more", *SMALL, "--init", tmp_path / "run"
    )


def test_the_paper_preset_starts_from_imagenet_weights_and_needs_both_images(rows, tmp_path):
    trunk = resnet18_trunk().state_dict()
    save_file(trunk, tmp_path / "w.safetensors")
    manifest, run = write_table(tmp_path / "m.csv", rows[:4]), tmp_path / "run"
    options = "--preset", "paper", "--folds", 1, "--batch_size", 2, "--weights_file", tmp_path / "w.safetensors"
    vstain(
        "train",
        "stepff",
        "--manifest",
        manifest,
        "--output_dir",
        run,
        *options,
        "--max_steps",
        1,
        "--counter",
        "classical",
    )
    first = load_model(run).network.members[0].encoders["label_free"].conv1.weight
    assert 0 < (first.sum(dim=1) - trunk["conv1.weight"].sum(dim=1)).abs().max() < 3e-4  # Two channels, one Adam step.
    assert "also needs its H&E" in fails("infer", run, "--input", rows[0]["input"], "--output_dir", tmp_path / "out")
    vstain("infer", run, "--input", manifest, "--output_dir", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/predictions.csv")
    assert (list(table.id), table.manifest_label[0]) == (["f0", "f1", "f2", "f3"], "sparse")
    shutil.rmtree(run)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda n, row: {"label": ("Tumour", "tumour ", "TU MOUR")[n % 3]}, (), "only one class"),
        (lambda n, row: {}, ("--folds", 7), "6 groups for 7 folds"),
        (lambda n, row: {"fold": n % 3}, (), "its group, 'P0', lies in two folds"),
        (lambda n, row: {"split": "test" if n == 0 else "val" if n == 1 else "train"}, (), "same group, 'P0'"),
        (lambda n, row: {}, ("--group_by", "row"), "leave --group_by out"),
        (lambda n, row: {"group": ""}, (), "add the patient"),
        (lambda n, row: {"label": ""} if n == 4 else {}, (), "line 6: has no label"),
        (lambda n, row: {"label": "sprase"} if n == 4 else {}, (), "no tile of the class 'sprase' outside fold"),
        (lambda n, row: {"image": ""} if n == 4 else {}, (), "line 6: image lacks a file name"),
        (lambda n, row: {"input": row["input"].with_name("af0.ome.tif")}, (), "its image lies in two folds"),
        (lambda n, row: {"Dr <A>": "unsure"}, ("--readers", "Dr <A>"), "'unsure', is not a class"),
        (lambda n, row: {}, ("--arms", "virtual"), "choose from all, full, label_free, real, both, features"),
        (lambda n, row: {}, ("--stainer", "nuclei"), "does not stain"),
    ],
)
def test_mistakes_are_refused_before_any_work(rows, tmp_path, change, options, message):
    manifest = write_table(tmp_path / "m.csv", [row | change(n, row) for n, row in enumerate(rows)])
    assert message in fails(
        "train", "stepff", "--manifest", manifest, "--output_dir", tmp_path / "run", *SMALL, *options
    )
    assert not (tmp_path / "run").exists()


def test_a_resumed_run_equals_a_whole_one_and_mends_its_cache(rows, tmp_path, monkeypatch):
    settings = {"manifest": write_table(tmp_path / "m.csv", without(rows[:6], "input")), "counter": "none", "folds": 3}
    settings |= {"max_steps": 4, "batch_size": 2, "checkpoint_seconds": 0, "config_file": str(CONFIGS / "train.yaml")}
    monai.bundle.run("training", output_dir=tmp_path / "whole", **settings)
    step = StepFFTrainer.step

    def interrupted(self, batch):
        if self.state.step == 3:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(StepFFTrainer, "step", interrupted)
        with pytest.raises(SystemExit):
            monai.bundle.run("training", output_dir=tmp_path / "parts", **settings)
    damaged, kept = sorted((tmp_path / "parts/checkpoints/tiles").iterdir())[:2]
    whole, made = damaged.read_bytes(), kept.stat().st_mtime_ns
    damaged.unlink()
    damaged.write_bytes(whole[:500])
    monai.bundle.run("training", output_dir=tmp_path / "parts", **settings)
    assert (damaged.read_bytes(), kept.stat().st_mtime_ns) == (whole, made)
    assert load_model(tmp_path / "parts").id == load_model(tmp_path / "whole").id


def test_the_configs_have_the_properties_that_monai_requires(chain_run, run_folder):
    manifest = chain_run.parent / "m.csv"
    for config, kind, options in (
        (CONFIGS / "train.yaml", "train", {"manifest": manifest, "stainer": run_folder}),
        (chain_run / "configs/evaluate.json", "infer", {"manifest": manifest}),
        (chain_run / "configs/inference.json", "infer", {"input": manifest}),
    ):
        workflow = monai.bundle.ConfigWorkflow(str(config), workflow_type=kind, **options)
        workflow.initialize()
        assert workflow.check_properties() == []


def test_rows_of_one_slide_share_a_scaling_that_undoes_its_exposure(tmp_path):
    pixels = scanned(tissue("sparse", 0)).astype(np.float32)
    rows = [
        Row(
            {"input": save_scan(tmp_path / f"{n}.ome.tif", pixels * gain).name, "slide": slide, "label": "a"},
            str(n),
            tmp_path,
        )
        for n, (slide, gain) in enumerate([("A", 1), ("A", 2), ("B", 3), ("B", 6)])
    ]
    reader = TileReader(rows, Classes("ab"), new_chain(rows, counter="none", scaling="slide"))
    seen = [next(reader.batches(case))["label_free"] for case in reader.cases]
    np.testing.assert_allclose(seen[:2], seen[2:], atol=1e-3)
    assert seen[1].mean() > seen[0].mean() + 0.5


def test_glass_of_two_shades_gets_no_tiles():
    shades = [np.full((3, 64, width), level, np.uint8) for width, level in ((64, 252), (192, 245))]
    slide = ArraySlide(np.dstack([np.rint(tissue("sparse", 0, (64, 64)) * 255).astype(np.uint8), *shades]))
    with TileChain(ChainSettings(sources=["real"], field_size=64, side=64, counter="none")).open(slide) as found:
        assert [tile.cell for tile in lay_tiles(found.mask, found.shape, 64)] == [(0, 0, 64, 64)]


def test_an_unfamiliar_scan_is_marked_for_review(chain_run, tmp_path):
    for name, pixels in (("sound", scan((96, 128), 1)), ("swapped", scan((96, 128), 1)[::-1])):
        save_scan(tmp_path / f"{name}.ome.tif", pixels)
    vstain("infer", chain_run, "--input", tmp_path, "--output_dir", tmp_path / "out")
    review = pd.read_csv(tmp_path / "out/predictions.csv", index_col="id", keep_default_na=False).review
    assert (review["sound"], "cannot be trusted" in review["swapped"]) == ("", True)


def test_a_generated_image_is_doubted_by_a_model_of_real_ones():
    slide = ArraySlide(np.zeros((3, 32, 32), np.uint8))
    slide.provenance = {"synthetic": "true"}
    for source, doubts in (("real", 1), ("virtual", 0)):
        chain = TileChain(ChainSettings(sources=[source], field_size=32, side=32, counter="none"))
        with chain.open(slide) as specimen:
            assert len(chain.generated(specimen)) == doubts


def test_nuclei_look_as_an_unpaired_stainer_learned_them():
    stainer = Mock(EcutModel, facts=Mock(preparation={"invert": False}))
    assert (_polarity(None, stainer), _polarity(None, None)) == ("dark", "bright")
    with pytest.raises(ValueError, match="learned from dark nuclei"):
        _polarity("bright", stainer)


def test_batch_norms_start_from_the_data_and_not_from_their_first_guess(tmp_path):
    options = trainings(tmp_path)["stepff"] | {"max_steps": 1}
    run_bundle(options.pop("bundle"), "training", **options)
    first = load_model(options["output_dir"], "cpu").network.members[0].encoders["real"].layers[1]
    assert first.running_var.min() < 0.5  # With the usual momentum, nine tenths of the first guess of 1 would be left.


def test_the_input_is_checked_within_the_regions(chain_run, tmp_path):
    pixels = scan((256, 512), 7)
    pixels[:, :, 256:] = pixels[::-1, :, 256:]
    source, model, fits = save_scan(tmp_path / "a.ome.tif", pixels), load_model(chain_run), []
    for left in (0, 256):
        regions = save_regions(tmp_path / "r.json", ("", left, 0, left + 256, 256))
        model.predict_slide(source, tmp_path / f"{left}.classes.geojson", regions=regions)
        fits.append(json.loads((tmp_path / f"{left}.classes.json").read_text())["input_fits"])
    assert fits == [True, False]


def test_a_colour_scan_of_several_hues_shows_its_nuclei_in_its_largest_component():
    colours = ArraySlide(np.random.default_rng(0).integers(0, 255, (3, 64, 64), np.uint8))
    chain = TileChain(
        ChainSettings(
            sources=["label_free"],
            field_size=64,
            side=32,
            counter="classical",
            channel_names=[""] * 3,
            dtype="uint8",
            nuclei_channel=None,
        )
    )
    with chain.open(colours) as specimen:
        (records,) = chain.records(specimen, [Tile((0, 0, 64, 64), (0, 0, 64, 64), 1.0)])
    assert records["features"].shape == (1, 3)
