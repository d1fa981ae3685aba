"""What the bundles' configs call."""

from monai_vstain.bundle.comparison import compare_models
from monai_vstain.bundle.context import own_folder, settings_digests
from monai_vstain.bundle.entry import run_component
from monai_vstain.bundle.evaluation_run import EvaluationRun
from monai_vstain.bundle.export import export_model
from monai_vstain.bundle.installed import bundle_folder, run_bundle, run_model
from monai_vstain.bundle.new_classifier import carried_networks, start_classifier, stepff_facts
from monai_vstain.bundle.new_facts import ecut_facts, msr_facts, nuclei_facts, stain_facts
from monai_vstain.bundle.training_run import TrainingRun

__all__ = [
    "EvaluationRun",
    "TrainingRun",
    "bundle_folder",
    "carried_networks",
    "compare_models",
    "ecut_facts",
    "export_model",
    "msr_facts",
    "nuclei_facts",
    "own_folder",
    "run_bundle",
    "run_component",
    "run_model",
    "settings_digests",
    "stain_facts",
    "start_classifier",
    "stepff_facts",
]
