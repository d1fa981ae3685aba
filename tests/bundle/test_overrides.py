"""Other people's networks, transforms, losses, optimisers and handlers in our bundles, through MONAI's own entry."""

import json
import logging
import subprocess
import sys

import monai.bundle
import numpy as np
import pytest
import torch
import yaml

from monai_vstain import load_model
from monai_vstain.bundle import bundle_folder, export_model, run_bundle
from monai_vstain.bundle.overrides import read_exponents
from monai_vstain.inferers import SlideInferer
from monai_vstain.networks import foreign
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.bundle.test_training import same, weights
from tests.helpers import scan, vstain
from tests.trainings import trainings

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:Can't merge")

BUNDLES = ["registain", "ecut", "nuclei", "stepff", "msr"]
NETWORKS = {
    "UNet": {"channels": [4, 8, 8], "strides": [2, 2], "num_res_units": 1},
    "BasicUNet": {"features": [4, 4, 4, 4, 4, 4]},
    "SegResNet": {"init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1]},
    "AttentionUnet": {"channels": [4, 8], "strides": [2]},
    "DynUNet": {"kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2], "filters": [4] * 3}
    | {"deep_supervision": True},
    "SwinUNETR": {"feature_size": 12, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]},
}
NOISE = {"_target_": "monai.transforms.RandGaussianNoised", "keys": "image", "prob": 1.0}


class LabNet(torch.nn.Conv2d):
    """A network of another package."""

    def __init__(self, width):
        super().__init__(2, 3, width, padding=width // 2)


def network_def(name, inputs=2, outputs=3):
    shape = {"spatial_dims": 2, "in_channels": inputs, "out_channels": outputs}
    return {"_target_": f"monai.networks.nets.{name}", **shape, **NETWORKS[name]}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return trainings(tmp_path_factory.mktemp("open"))


@pytest.fixture
def arguments(jobs, tmp_path):
    def write(bundle, override, folder="run"):
        options = {k: v for k, v in jobs[bundle].items() if k not in ("bundle", "max_minutes")}
        options |= {"manifest": str(options["manifest"]), "output_dir": str(tmp_path / folder), "max_steps": 2}
        (tmp_path / "override.json").write_text(json.dumps(options | override))
        return [str(bundle_folder(bundle) / "configs/train.yaml"), str(tmp_path / "override.json")]

    return write


@pytest.fixture
def train(arguments, tmp_path):
    def run(bundle, override, folder="run"):
        monai.bundle.run("training", config_file=arguments(bundle, override, folder))
        return tmp_path / folder

    return run


def last_checkpoint(folder):
    return torch.load(max((folder / "checkpoints").glob("step_*.pt")), weights_only=True)["trainer"]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_monai_network_trains_stains_without_seams_and_exports(name, train, tmp_path):
    run = train("registain", {"network_def": network_def(name), "adversary": False, "registration": False})
    stored = load_model(run).facts.network["arguments"]
    assert stored["name"] == f"monai.networks.nets.{name}"
    assert bool(stored["window"]) == (name == "SwinUNETR")
    network, image = load_model(run, "cpu").frozen, torch.randn(1, 2, 40, 330)
    with torch.no_grad():
        whole = network(image)
    assert (SlideInferer(100)(image, network) - whole).abs().max() < 1e-3 * whole.std()
    assert export_model(run, tmp_path / "exported")


@pytest.mark.parametrize(
    ("bundle", "inputs", "outputs", "more"),
    [("ecut", 3, 3, {}), ("nuclei", 3, 1, {"folds": 2}), ("nuclei", 3, 3, {}), ("msr", 3, 3, {}), ("msr", 3, 192, {})],
)
def test_every_image_bundle_takes_a_monai_network(bundle, inputs, outputs, more, train, tmp_path):
    run = train(bundle, {"network_def": network_def("UNet", inputs, outputs), **more})
    pixels = scan((48, 64)) if bundle == "ecut" else np.random.default_rng(0).integers(90, 200, (3, 24, 40), np.uint8)
    small, large = (load_model(run, "cpu", SlideInferer(side)) for side in (64 if bundle == "msr" else 16, 512))
    first, second = (model.predict(pixels, model.facts.mpp).astype(int) for model in (small, large))
    assert np.abs(first - second).max() <= 1
    assert export_model(run, tmp_path / "exported")


def test_another_packages_network_is_imported_only_if_trusted(train, monkeypatch):
    name = f"{__name__}.LabNet"
    run = train("registain", {"network_def": {"_target_": name, "width": 5}})
    monkeypatch.setattr(foreign, "_trusted", set())
    with pytest.raises(InputError, match="VSTAIN_TRUSTED_NETWORKS"):
        load_model(run)
    monkeypatch.setenv("VSTAIN_TRUSTED_NETWORKS", name)
    assert load_model(run).network.reach == 2


@pytest.mark.parametrize("bundle", BUNDLES)
def test_monais_transforms_optimisers_and_handlers_work_in_every_bundle(bundle, train, capsys):
    scheduler = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@optimizer", "step_size": 1, "gamma": 0.5}
    override = {
        "max_steps": 40,
        "presets::compact::validations": 40,
        "presets::compact::patience": 0,
        "augmentation": NOISE,
        "optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.008},
        "train::handlers": [
            {"_target_": "StatsHandler", "name": f"stats of {bundle}"},
            {"_target_": "LrScheduleHandler", "lr_scheduler": scheduler, "epoch_level": False},
        ],
        "+validate::handlers": [{"_target_": "EarlyStopHandler", "patience": 1, "score_function": "$lambda _: 0"}],
    }
    if bundle not in ("nuclei", "stepff"):
        del override["presets::compact::patience"]
    run = train(bundle, override)
    logging.getLogger(f"stats of {bundle}").handlers.clear()
    assert load_model(run).facts.training["steps"] == 2
    assert "Iter: 2/40 -- " in capsys.readouterr().out
    rates = {part["param_groups"][0]["lr"] for part in last_checkpoint(run).values() if "param_groups" in str(part)}
    assert 0.002 in rates


def test_an_augmented_and_scheduled_run_resumes_exactly(train, monkeypatch):
    scheduler = {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "optimizer": "@optimizer", "T_max": 4}
    handler = {"_target_": "LrScheduleHandler", "lr_scheduler": scheduler, "epoch_level": False}
    override = {"max_steps": 4, "augmentation": NOISE, "+train::handlers": [handler], "checkpoint_seconds": 0}
    override |= {"losses::pixel": {"_target_": "torch.nn.L1Loss"}}
    straight = train("registain", override, "straight")
    assert not same(weights(straight), weights(train("registain", override | {"augmentation": None}, "plain")))
    with monkeypatch.context() as patch:
        patch.setattr("monai_vstain.engines.KeepBest._validate", lambda *_: sys.exit("killed"))
        with pytest.raises(SystemExit, match="killed"):
            train("registain", override)
    assert same(weights(train("registain", override)), weights(straight))


def test_a_spatial_transform_moves_the_nuclei_mask_with_the_labels(arguments):
    shift = {"_target_": "Affined", "keys": ["image", "label"], "translate_params": [20, 0], "padding_mode": "zeros"}
    loss = {"_target_": "DiceCELoss", "sigmoid": True}
    workflow = monai.bundle.ConfigWorkflow(arguments("nuclei", {"augmentation": shift, "loss": loss}))
    workflow.initialize()
    assert workflow.train_dataset[0]["mask"][0, 0].mean(dim=1)[[0, -1]].tolist() == [1, 0]
    workflow.run()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"netwrok_def": {"_target_": "UNet"}}, "--netwrok_def: is not an option here; did you mean --network_def?"),
        ({"train::handler": []}, "--train::handler: is not an option here; did you mean --train::handlers?"),
        ({"presets::compact::stepz": 5}, "did you mean --presets::compact::steps?"),
        ({"network_def": network_def("UNet", 3)}, "network_def: does not take a"),
        ({"network_def": network_def("UNet", 2, 1)}, "network_def: gives 1 channel;"),
        ({"network_def::in_channels": 5}, "in_channels 2"),
        ({"network_def": {"_target_": "monai.networks.nets.Unnet"}}, "network_def: "),
        ({"network_def": "$torch.nn.Conv2d(2, 3, 1)"}, "network_def: cannot be stored"),
        ({"optimizer::lr": "@rate"}, "optimizer: the referring item `@rate`"),
        ({"augmentation": NOISE | {"keys": "img"}}, "augmentation: fails on a patch"),
        ({"augmentation": {"_target_": "CenterSpatialCropd", "keys": "image", "roi_size": 8}}, "augmentation: changes"),
    ],
)
def test_a_bad_override_file_gets_one_line_that_names_the_key(override, message, train, tmp_path):
    with pytest.raises(SystemExit) as exit_:
        train("registain", override)
    assert message in exit_.value.code
    assert "\n" not in exit_.value.code
    assert not list(tmp_path.rglob("*.pt"))


def test_a_mistyped_parent_gets_one_line_from_run_bundle():
    with pytest.raises(SystemExit, match=r"^--trian::dataset::zoom: is not an option here, for .* has no trian\.$"):
        run_bundle("nuclei", "training", **{"trian::dataset::zoom": 1})


def test_monais_command_trains_a_network_that_vstain_then_runs(arguments, jobs, tmp_path):
    files = arguments("registain", {"network_def": network_def("SegResNet") | {"norm": "batch"}, "augmentation": NOISE})
    subprocess.run([sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", str(files)], check=True)
    source = jobs["registain"]["manifest"].with_name("af0.ome.tif")
    vstain("infer", tmp_path / "run", "--input", source, "--output_dir", tmp_path)
    assert open_slide(tmp_path / "af0.stained.ome.tif").shape == open_slide(source).shape


def test_a_number_with_an_exponent_is_one_in_any_spelling():
    entry = yaml.safe_load("{lr: 1e-3, betas: [9E-1, 1.5e2], name: e3, size: '12', mode: 1e3x}")
    assert read_exponents(entry) == {"lr": 0.001, "betas": [0.9, 150.0], "name": "e3", "size": "12", "mode": "1e3x"}


def test_a_handler_without_a_target_gets_one_line(train):
    with pytest.raises(SystemExit, match=r"^train::handlers: must be a list of entries that each have a _target_\.$"):
        train("registain", {"train::handlers": [{"target": "StatsHandler"}]})
