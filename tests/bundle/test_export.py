import json
import os
import sys

import monai.bundle
import numpy as np
import pytest
import torch

from monai_vstain import load_model, networks
from monai_vstain.bundle import bundle_folder, export, run_bundle
from monai_vstain.bundle.export import import_onnx
from monai_vstain.models.graph import image_graph
from tests.helpers import disk_full_at, fails, painted, scan, scattered, stain, vstain
from tests.scans import to_bytes
from tests.trainings import trainings

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, run_folder):
    jobs = trainings(tmp_path_factory.mktemp("bundles"))
    jobs["ecut"] |= {"preprocess": "contrast,denoise,background"}
    jobs["stepff"] |= {"counter": "nuclei", "arms": "features"}
    folders = {"registain": run_folder, "nuclei": bundle_folder("nuclei")}
    for name in ("ecut", "msr", "stepff"):
        run_bundle(jobs[name].pop("bundle"), "training", **jobs[name] | {"max_steps": 2})
        folders[name] = jobs[name]["output_dir"]
    return folders


def exported(model, folder, *options):
    """The description, and a call that runs both files and gives what they agree on."""
    vstain("export", model, "--output_dir", folder, *options)
    session = import_onnx()[1].InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    script = torch.jit.load(folder / "model.ts")

    def run(**inputs):
        (found,) = session.run(None, inputs)
        np.testing.assert_allclose(script(*map(torch.from_numpy, inputs.values())), found, atol=1e-4)
        return found

    about = json.loads((folder / "export.json").read_text())
    assert json.loads(session.get_modelmeta().custom_metadata_map["export.json"])["inputs"] == about["inputs"]
    return about, run


def scaled(pixels, about):
    mean, std = (np.reshape(about["inputs"]["image"][name], (-1, 1, 1)) for name in ("mean", "std"))
    return ((pixels - mean) / std)[None].astype(np.float32)


@pytest.mark.parametrize("bundle", ["registain", "ecut", "msr"])
def test_the_files_and_their_description_give_the_models_picture(runs, bundle, tmp_path):
    options = {"scale": 4} if bundle == "msr" else {}
    (about, run), model = exported(runs[bundle], tmp_path, *["--scale", 4] * len(options)), load_model(runs[bundle])
    assert (about["synthetic"], about["mpp"], about["model"]) == (True, model.facts.mpp, model.id)
    for shape in ((64, 64), (51, 83)):
        pixels = to_bytes(stain(shape, 9)) if options else scan(shape, 9)
        found = run(image=scaled(pixels, about))[0].clip(0, 1) * 255
        assert np.abs(found - model.predict(pixels, about["mpp"], **options)).max() <= 0.6


@pytest.mark.parametrize("bundle", ["registain", "ecut"])
def test_a_tile_with_its_stated_halo_equals_the_whole(runs, bundle):
    graph = load_model(runs[bundle], "cpu").export_graph()
    halo, stride = graph.about["halo_px"], graph.about["stride_px"]
    (image,), start = graph.example(1, 32, 400), 14 * stride
    tile = graph.network(image[..., start - halo : start + 32 + halo])[..., halo:-halo]
    torch.testing.assert_close(tile, graph.network(image)[..., start : start + 32], atol=1e-4, rtol=0)


def test_the_nuclei_file_finds_nuclei(tmp_path):
    (about, run), labels = exported("nuclei", tmp_path), scattered((70, 90))
    maps = run(image=scaled(to_bytes(painted(labels)), about))[0]
    assert np.mean((maps[about["outputs"]["pred"]["channels"].index("nucleus")] > 0.5) == (labels > 0)) > 0.9
    assert "CC BY 4.0" in about["license"]


def test_a_classifier_comes_with_the_models_that_it_carries(runs, tmp_path):
    (about, run), model = exported(runs["stepff"], tmp_path), load_model(runs["stepff"])
    image, features = torch.rand(3, 3, 48, 48), torch.rand(3, len(about["inputs"]["features"]["names"]))
    features[1, 2] = torch.nan
    expected = model.network(image, features).detach()
    np.testing.assert_allclose(run(image=image.numpy(), features=features.numpy()), expected, atol=1e-5)
    assert about["outputs"]["pred"]["classes"] == list(model.classes)
    assert json.loads((tmp_path / "counter/export.json").read_text())["bundle"] == "nuclei"


@pytest.mark.parametrize("bundle", ["registain", "ecut", "nuclei", "stepff", "msr"])
def test_ckpt_export_leaves_the_sizes_free(runs, bundle, tmp_path):
    config = runs[bundle] / "configs" / ("inference.yaml" if bundle == "nuclei" else "inference.json")
    monai.bundle.ckpt_export(config_file=str(config), bundle_root=str(runs[bundle]), filepath=str(tmp_path / "a.ts"))
    script, network = torch.jit.load(tmp_path / "a.ts"), load_model(runs[bundle], "cpu").network
    for size in ((1, 64, 32), (3, 21, 50)):
        inputs = network.example_inputs(*size)
        torch.testing.assert_close(script(*inputs), network(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda: networks.AttentionUNet(2, channels=[2] * 5),
        lambda: networks.TransUNet(2, channels=[4, 4], layers=1, heads=2, window=4),
        lambda: networks.ResNetGenerator(width=2, blocks=2),
        lambda: networks.NucleiEnsemble("plain", [2] * 5),
        lambda: networks.AtScale(networks.ChainedRRDB(4, 2, 1), 2),
    ],
)
def test_the_other_presets_export_too(build):
    network = build()
    graph = image_graph(network, {"channels": "x" * getattr(network, "in_channels", 3)}, {})
    for run in (
        export._onnx_runner(export._to_onnx(graph, ""), ["image"]),
        export.trace(network, graph.example(2, 37, 45)),
    ):
        (image,) = graph.example(1, 48, 71)
        torch.testing.assert_close(run(image), network(image), atol=1e-4, rtol=1e-4)


def test_earlier_files_are_safe(runs, tmp_path, capsys):
    arguments = "export", runs["msr"], "--output_dir", tmp_path / "out"
    with disk_full_at(5000):
        assert "free some space" in fails(*arguments)
    assert not os.listdir(tmp_path / "out")
    for _ in range(2):
        vstain(*arguments)
    assert "Already exported" in capsys.readouterr().out
    assert "pass --overwrite" in fails(*arguments, "--scale", 2)
    vstain(*arguments, "--scale", 2, "--overwrite")
    assert json.loads((tmp_path / "out/export.json").read_text())["enlargement"] == 2


def test_refusals(run_folder, tmp_path, monkeypatch):
    arguments = "export", run_folder, "--output_dir", tmp_path / "out"
    assert "applies to msr" in fails(*arguments, "--scale", 2)
    assert "ships no weights" in fails("export", "registain")
    monkeypatch.setattr(export, "trace", lambda _, inputs: torch.jit.trace(torch.nn.Conv2d(2, 3, 1), inputs))
    assert "model.ts: would not give what the model does" in fails(*arguments)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ".[export]" in fails(*arguments)
    assert not (tmp_path / "out").exists()
