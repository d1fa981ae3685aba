import pytest

from monai_vstain import load_model
from monai_vstain.metrics import score_instances
from monai_vstain.models.facts import shipped_models
from tests.helpers import painted, scattered


@pytest.mark.parametrize("name", ["nuclei", "msr_free"])
def test_a_free_model_learned_from_nothing_that_forbids_commercial_use(name):
    facts = load_model(name, "cpu").facts
    assert facts.bundle == name.removesuffix("_free")
    for text in (facts.license, (shipped_models()[name] / "LICENSE").read_text()):
        assert "CC BY 4.0" in text
        assert "BY-NC" not in text
        assert "MoNuSeg" not in text


def test_the_nuclei_model_finds_painted_nuclei():
    labels = scattered((128, 128))
    assert score_instances(load_model("nuclei", "cpu").predict(painted(labels), 0.5), labels)["f1"] > 0.9
