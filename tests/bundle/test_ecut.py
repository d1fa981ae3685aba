import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from monai.bundle import ConfigWorkflow
from PIL import Image
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.bundle import bundle_folder, run_bundle
from monai_vstain.data import UnpairedTrainingSet
from monai_vstain.networks import pretrained, resnet18_trunk
from monai_vstain.slides import ArraySlide, open_slide
from tests.helpers import fails, painted, save_stain, scattered, vstain

SHAPE, GLASS_FROM = (96, 160), 112
SMALL = {"patch_size": 48, "device": "cpu", "presets::compact::validations": 1, "presets::paper::validations": 1}


def nuclei_of(seed):
    return (scattered(SHAPE, seed) > 0) & (np.arange(SHAPE[1]) < GLASS_FROM)


def label_free(seed, stroma=9000):
    """Simulated: bright discs on dim tissue, with dark glass at the right."""
    counts = np.where(nuclei_of(seed), 30000.0, np.where(np.arange(SHAPE[1]) < GLASS_FROM, stroma, 500))
    noise = np.random.default_rng(seed).normal(0, 150, SHAPE)
    return (ndimage.gaussian_filter(counts, 0.7) + noise).clip(0).astype(np.uint16)


def stained(seed):
    image = painted(nuclei_of(seed))
    image[:, :, GLASS_FROM:] = 0.95
    return image


def write_lists(folder, stroma=9000):
    """Four inputs, and seven stains of other tissue."""
    lines = ["input,target,split"]
    for n, split in enumerate(("train", "train", "val", "val")):
        Image.fromarray(label_free(n, stroma)).save(folder / f"in{n}.png")
        lines.append(f"in{n}.png,,{split}")
    for n, split in enumerate(["train"] * 3 + ["val"] * 4):
        image = stained(n + 10) if stroma > 500 else np.where(nuclei_of(n + 10), stained(n + 10), 0.95)
        lines.append(f",{save_stain(folder / f'he{n}.png', image).name},{split}")
    (folder / "lists.csv").write_text("\n".join(lines) + "\n")
    return folder / "lists.csv"


def train(manifest, folder, **options):
    run_bundle("ecut", "training", manifest=manifest, output_dir=folder, **{"nuclei": "bright"} | SMALL | options)
    return folder


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    return write_lists(tmp_path_factory.mktemp("lists"))


@pytest.fixture(scope="module")
def model(lists):
    return train(lists, lists.parent / "run", max_steps=30)


def test_levels_are_found_from_the_data(lists):
    data = UnpairedTrainingSet(lists, "bright")
    prepared = data.prepare(data.train_scalings[0](label_free(5)[None]))[0].numpy() * 255
    assert prepared[:, GLASS_FROM + 3 :].min() == 255
    assert ((prepared < data.thresholds[0]) == nuclei_of(5)).mean() > 0.97
    assert ((stained(5).mean(axis=0) * 255 < data.thresholds[1]) == nuclei_of(5)).mean() > 0.97
    assert (data.background, data.glass.background) == ([242] * 3, "dark")
    assert (len(data.train), len(data.train_stains)) == (2, 3)
    assert UnpairedTrainingSet(lists, "bright", thresholds=(90, 170)).thresholds == [90, 170]


def test_stains_are_brought_to_the_inputs_pixel_size(lists):
    assert UnpairedTrainingSet(lists, "bright", mpp=1.0, target_mpp=0.5).train_stains[0].input.shape == (48, 80)
    message = fails("train", "ecut", "--manifest", lists, "--nuclei", "bright", "--mpp", 1)
    assert "he0.png: has no pixel size" in message
    assert "--target_mpp" in message


def test_nuclei_must_be_stated_and_options_are_checked(lists):
    assert "--nuclei is missing" in fails("train", "ecut", "--manifest", lists)
    for option, value in (("thresholds", "90"), ("preprocess", "sharpen"), ("method", "pix2pix")):
        assert f"--{option} {value}: must be" in fails("train", "ecut", "--manifest", lists, f"--{option}", value)


def test_a_patient_cannot_be_tested_in_one_list_and_trained_in_the_other(lists, tmp_path):
    rows = ["input,target,split,group", "in0.png,,train,A", "in1.png,,test,B", ",he0.png,train,B"]
    (tmp_path / "m.csv").write_text("\n".join(rows))
    options = "--manifest", tmp_path / "m.csv", "--dataset_dir", lists.parent, "--nuclei", "bright"
    assert "same group, 'B'," in fails("train", "ecut", *options)


@pytest.mark.parametrize("seed", range(3))
def test_bright_discs_on_black_become_dark_discs_on_white(tmp_path, seed):
    folder = train(write_lists(tmp_path, stroma=500), tmp_path / "run", max_steps=120, seed=seed)
    grey = load_model(folder).predict(label_free(7, 500)[None]).mean(axis=0)
    found, wanted = grey < 170, nuclei_of(7)
    assert 2 * (found & wanted).sum() / (found.sum() + wanted.sum()) > 0.8


def test_dark_glass_beside_dark_nuclei_is_removed_at_each_slides_own_level(model):
    loaded = load_model(model)
    low, high = ((count - loaded.facts.mean[0]) / loaded.facts.std[0] for count in (500, 30000))
    loaded.facts.preparation |= {"low": [low], "high": [high], "invert": False, "glass": [0.04, 0.02]}
    image = label_free(2) + np.uint16(2000)  # Its glass lies at a grey of 0.07.
    prepared = loaded.prepared(loaded.stain(*loaded.locate_tissue(ArraySlide(image))), (0, 0), SHAPE)
    assert prepared[:, :, GLASS_FROM + 3 :].min() > 0.98
    assert np.median(prepared[:, :, :GLASS_FROM]) == pytest.approx((11000 - 500) / 29500, abs=0.01)


def test_the_run_stains_as_a_bundle_and_the_report_explains_it(model, lists, tmp_path):
    options = {"input": str(lists.parent / "in2.png"), "output_dir": str(tmp_path), "compression": "deflate"}
    workflow = ConfigWorkflow(str(model / "configs/inference.json"), workflow_type="inference", **options)
    workflow.initialize()
    workflow.run()
    written = open_slide(tmp_path / "in2.stained.ome.tif")
    assert np.array_equal(written.read(), load_model(model).predict(label_free(2)[None]))
    assert written.provenance["synthetic"] == "true"
    trust = json.loads((tmp_path / "in2.trust.json").read_text())
    assert (trust["input_fits"], trust["expected_recall"], trust["verdict"]) == (True, None, "review")
    assert "Step 30" in (model / "report/report.html").read_text()
    assert "by the method ecut" in (model / "docs/README.md").read_text()


def test_evaluation_states_its_network_counts_and_floor(model, lists, tmp_path):
    torch.manual_seed(0)
    torch.save(resnet18_trunk().state_dict(), tmp_path / "random.pt")
    vstain("evaluate", model, "--manifest", lists, "--output_dir", tmp_path, "--weights_file", tmp_path / "random.pt")
    report = json.loads((tmp_path / "metrics.json").read_text())
    sets = report["distances"]["sets"]
    assert report["distances"]["network"] == "resnet18 (random.pt)"
    assert set(sets) == {"model", "tone_map", "grey", "real"}
    assert sets["model"]["patch_distance"] < sets["grey"]["patch_distance"]
    assert sets["real"]["fid"] < min(sets["model"]["fid"], sets["grey"]["fid"])
    assert report["metrics"]["nuclei_kept"] > 0.6
    assert report["metrics"]["nuclei_density"] == pytest.approx(report["real_nuclei_density"], rel=0.35)


def test_without_the_hub_the_other_scores_still_come(model, lists, tmp_path, monkeypatch):
    def unreachable(*_):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(pretrained, "hf_hub_download", unreachable)
    vstain("evaluate", model, "--manifest", lists, "--output_dir", tmp_path)
    report = json.loads((tmp_path / "metrics.json").read_text())
    assert "kid" not in report["distances"]["sets"]["model"]
    assert report["metrics"]["structure"] > 0.5
    assert "FID and KID are missing" in (tmp_path / "report.html").read_text()


def test_an_inverted_stain_fails_its_evaluation_every_time(model, lists, tmp_path):
    shutil.copytree(model, tmp_path / "run")
    state = torch.load(model / "models/model.pt")
    state["detail.weight"][0], state["head.weight"][:, 0] = -1, 0.1  # Light wherever the input is dark.
    torch.save(state, tmp_path / "run/models/model.pt")
    for _ in range(2):
        options = "--manifest", lists, "--output_dir", tmp_path / "scores", "--features", "none"
        assert "the stain is INVERTED" in fails("evaluate", tmp_path / "run", *options)
    assert "INVERTED" in (tmp_path / "scores/report.html").read_text()


def test_a_collapsed_stain_fails_its_evaluation(model, lists, tmp_path):
    shutil.copytree(model, tmp_path / "run")
    state = torch.load(model / "models/model.pt")
    state["head.bias"][:2] = -50  # All blue.
    torch.save(state, tmp_path / "run/models/model.pt")
    options = "--manifest", lists, "--output_dir", tmp_path / "scores", "--features", "none"
    assert "do not use this model" in fails("evaluate", tmp_path / "run", *options)


def test_explaining_a_tile(model, lists, tmp_path, capsys):
    options = "explain", model, "--input", lists.parent / "in2.png", "--output_dir", tmp_path, "--size", 64
    vstain(*options, "--at", "150,10")
    picture, values = (
        open_slide(tmp_path / "in2.x150_y10_64px.explained.png"),
        np.load(tmp_path / "in2.x150_y10_64px.explained.npy"),
    )
    assert np.array_equal(picture.read()[:, :64, 128:192], load_model(model).predict(label_free(2)[None])[:, :64, 96:])
    assert values.sum() == pytest.approx(float(capsys.readouterr().out.split(" by ")[1].split(".\n")[0]), rel=0.05)
    assert "exists" in fails(*options, "--at", "150,10")
    assert "lies outside" in fails(*options, "--at", "10,150")


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("ecut", {"nce", "nce_identity", "saliency"}),
        ("cut", {"nce", "nce_identity"}),
        ("ecyclegan", {"cycle", "identity", "saliency"}),
        ("cyclegan", {"cycle", "identity"}),
    ],
)
def test_each_method_of_the_paper_preset_teaches_all_its_networks(lists, tmp_path, method, terms):
    narrow = {"presets::paper::generator::width": 4, "presets::paper::discriminator::channels": [4, 8, 8, 8]}
    options = {"manifest": str(lists), "output_dir": str(tmp_path), "nuclei": "bright", "max_steps": 2}
    workflow = ConfigWorkflow(
        str(bundle_folder("ecut") / "configs/train.yaml"), preset="paper", method=method, **options, **SMALL, **narrow
    )
    workflow.initialize()
    trainer = workflow.parser.get_parsed_content("train::trainer")
    before = {name: next(network.parameters()).clone() for name, network in trainer.networks.items()}
    trainer.run()
    assert set(trainer.state.output[0]) == terms | {"loss", "adversarial", "generator", "discriminator"}
    assert len(before) == (4 if "cycle" in terms else 3)
    assert not any(torch.equal(before[name], next(network.parameters())) for name, network in trainer.networks.items())
    assert (trainer.result.stages[0][1][0].variance != 1).all()


def test_an_interrupted_run_resumes_bit_for_bit(lists, tmp_path):
    options = {"max_steps": 6, "checkpoint_seconds": 0, "presets::compact::validations": 2}
    whole = torch.load(train(lists, tmp_path, **options) / "models/model.pt")
    for name in ("configs", "models", "docs", "report"):
        shutil.rmtree(tmp_path / name)
    (tmp_path / "LICENSE").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    resumed = torch.load(train(lists, tmp_path, **options) / "models/model.pt")
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_two_channels_learn_unpaired_and_stand_beside_a_paired_model(pairs, run_folder, tmp_path):
    train(pairs, tmp_path / "cycle", max_steps=3, method="cyclegan", target_mpp=0.5)
    options = "--manifest", pairs, "--output_dir", tmp_path / "scores", "--counter", "classical"
    vstain("evaluate", run_folder, tmp_path / "cycle", *options)
    compared = json.loads((tmp_path / "scores/metrics.json").read_text())["comparison"]
    assert {row["score"] for row in compared if row["model"] == "cycle"} >= {"psnr", "ssim", "nuclei_f1"}


def test_a_named_nuclear_channel_is_taken_and_an_unknown_one_refused(pairs):
    assert UnpairedTrainingSet(pairs, "bright", target_mpp=0.5, nuclear="TRITC").prepare.nuclear == 1
    with pytest.raises(ValueError, match="DAPI"):
        UnpairedTrainingSet(pairs, "bright", target_mpp=0.5, nuclear="Cy5")
