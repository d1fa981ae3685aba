import json
import tarfile
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import pytest

from monai_vstain import load_model
from monai_vstain.bundle import pack_model
from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.models import locate_model, packed, read_facts, write_facts
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import QUICK, fails, vstain


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Runs that release 0.1.0 stored, with patients' names in them, and a zip of one."""
    with tarfile.open(Path(__file__).parents[1] / "stored/stored.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    pack_model(folder / "runs/registain", folder)
    return folder


@pytest.mark.parametrize(
    ("bundle", "name"), [("registain", "Doe-0"), ("ecut", "Doe-0"), ("stepff", "Roe-1"), ("msr", "train.png")]
)
def test_the_zip_of_an_earlier_run_names_no_one(stored, tmp_path, bundle, name):
    assert name in (stored / "runs" / bundle / "configs/model.json").read_text()
    with zipfile.ZipFile(path := pack_model(stored / "runs" / bundle, tmp_path)) as archive:
        content = {entry: archive.read(entry) for entry in archive.namelist()}
    assert {Path(entry).parts[0] for entry in content} == {"LICENSE", "configs", "docs", "models"}
    words = b"Doe-", b"Roe-", b"MRN47", b"c1.png", b"train.png", str(stored).encode()
    assert [(entry, word) for entry, data in content.items() for word in words if word in data] == []
    model, card = load_model(path), content["docs/README.md"].decode()
    assert f"| Model id | {model.id} |" in card
    scores = [line for line in (stored / "runs" / bundle / "docs/README.md").read_text().splitlines() if "| 0." in line]
    assert all(line in card for line in scores)
    assert ("SIMULATED" in card) == (name == "Doe-0")
    assert bundle == "msr" or KnownPatients(model.facts.trained_on).entry_of(name)


def test_commands_take_the_zip_and_monai_takes_it_unpacked(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, source = stored / "registain.zip", stored / "pairs/af3.ome.tif"
    for folder, each in (("a", stored / "runs/registain"), ("b", model)):
        vstain("infer", each, "--input", source, "--output_dir", folder)
    with zipfile.ZipFile(model) as archive:
        archive.extractall("lung")
    monai.bundle.run("inference", config_file="lung/configs/inference.json", input=source, output_dir="c")
    first, *others = (open_slide(f"{folder}/af3.stained.ome.tif").read() for folder in "abc")
    assert all(np.array_equal(first, other) for other in others)
    vstain("train", "registain", "--manifest", stored / "pairs/pairs.csv", "--init", model, *QUICK, "--max_steps", 1)
    with pytest.raises(InputError, match="a packed model cannot be changed"):
        write_facts(locate_model(model), read_facts("lung"))


def test_packing_again_changes_nothing_and_passes_on_no_received_config(stored, tmp_path):
    with zipfile.ZipFile(stored / "registain.zip") as archive:
        archive.extractall(tmp_path / "registain")
    (tmp_path / "registain/configs/inference.json").write_text(json.dumps({"run": "$open('ran', 'w')"}))
    for _ in range(2):
        vstain("pack", tmp_path / "registain", "--output_dir", tmp_path)
    with zipfile.ZipFile(tmp_path / "registain.zip") as archive:
        assert b"open(" not in archive.read("configs/inference.json")
    assert load_model(tmp_path / "registain.zip").id == load_model(stored / "registain.zip").id
    (tmp_path / "registain.zip").write_text("mine")
    assert "--overwrite" in fails("pack", tmp_path / "registain", "--output_dir", tmp_path)


def test_the_card_gives_the_measured_quality(run_folder, tmp_path):
    with zipfile.ZipFile(pack_model(run_folder, tmp_path)) as archive:
        card = archive.read("docs/README.md").decode()
    assert load_model(run_folder).quality.describe().lower() in card.partition("## Measured quality")[2].lower()


def added(name, data=b""):
    def add(path):
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, data)

    return add


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "is a damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-3000] + bytes(9) + path.read_bytes()[-2991:]), "damaged"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "does not hold one model"),
        (added("../beside.txt"), "leaves its folder"),
        (added("/models/model.pt"), "leaves its folder"),
        (added("docs/zeros", bytes(4 << 20)), "past the limit"),
    ],
)
def test_a_bad_zip_gets_one_line(stored, tmp_path, monkeypatch, damage, cause):
    monkeypatch.setattr(packed, "_SMALL_BYTES", 1 << 20)
    (path := tmp_path / "bad.zip").write_bytes((stored / "registain.zip").read_bytes())
    damage(path)
    (line,) = fails("infer", path, "--input", stored / "pairs/af3.ome.tif", "--output_dir", tmp_path).splitlines()
    assert line.startswith(f"{path}: ")
    assert cause in line
    assert list(tmp_path.iterdir()) == [path]
