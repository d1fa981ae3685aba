"""MONAI's own checks, on each installed bundle and on the folder that its training writes."""

import monai.bundle
import pytest

from monai_vstain.bundle import bundle_folder, run_bundle
from monai_vstain.utils import installed_bundles
from tests.trainings import trainings

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def missing_properties(config, kind, **options):
    workflow = monai.bundle.ConfigWorkflow(str(config), workflow_type=kind, **options)
    workflow.initialize()
    return workflow.check_properties()


def verify_network(name, config, **options):
    options["extra_forward_args"] = {"scales": 8} if name == "msr" else {}
    monai.bundle.verify_net_in_out("network_def", str(config.with_name("metadata.json")), str(config), **options)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return trainings(tmp_path_factory.mktemp("bundles"))


@pytest.mark.parametrize("name", sorted(set(installed_bundles()) - {"beer_lambert"}))
def test_a_bundle_and_its_run_pass_monais_checks(name, jobs):
    options = jobs[name] | {"max_steps": 1}
    configs, run = bundle_folder(options.pop("bundle")) / "configs", options["output_dir"]
    run_bundle(name, "training", **options)
    assert missing_properties(configs / "train.yaml", "train", **options) == []
    table = {"manifest": options["manifest"]} | ({"target_mpp": 0.5, "features": "none"} if name == "ecut" else {})
    source = options["manifest"].parent if name == "msr" else options["manifest"]  # Its manifest has no inputs.
    for config, given in (
        (configs / "evaluate.yaml", table | {"bundle_root": run}),
        (configs / "inference.yaml", {"input": source, "bundle_root": run}),
        (run / "configs/evaluate.json", table),
        (run / "configs/inference.json", {"input": source}),
    ):
        assert missing_properties(config, "infer", **given) == [], config
    verify_network(name, run / "configs/inference.json")


@pytest.mark.parametrize("name", ["beer_lambert", "msr", "nuclei"])
def test_shipped_weights_fit_their_metadata(name):
    verify_network(name, bundle_folder(name) / "configs/inference.yaml", bundle_root=str(bundle_folder(name)))
