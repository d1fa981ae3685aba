"""A run's folder names no one, and a received one runs nothing."""

import io
import json
import os
import shutil
import zipfile

import pytest

from monai_vstain.data.anonymity import KnownPatients, shareable_notes, without_names
from tests.helpers import QUICK, fails, vstain, write_pairs


def content_of(path):
    """Its bytes, and those of its members if it is a zip, as weights and TorchScript are."""
    data = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data += b"".join(map(archive.read, archive.namelist()))
    return data


def test_a_run_and_its_export_name_no_one_and_still_know_their_patients(tmp_path):
    manifest = write_pairs(tmp_path, ["train", "val", "test"], (64, 96))
    for n in range(3):
        (tmp_path / f"af{n}.ome.tif").rename(tmp_path / f"MRN47{n}.ome.tif")
    lines = [
        f"MRN47{n}.ome.tif,he{n}.png,Jane Doe,{split},Ann Roe's biopsy" for n, split in enumerate(["train", "val"])
    ]
    manifest.write_text("\n".join(["input,target,Patient ID,split,note", *lines]))
    vstain("train", "registain", "--manifest", manifest, "--output_dir", tmp_path / "run", *QUICK, "--max_steps", 1)
    vstain("export", tmp_path / "run", "--output_dir", tmp_path / "run/exported")
    assert b"Jane Doe" in (tmp_path / "run/report/report.html").read_bytes()
    assert "share groups, so" in (tmp_path / "run/docs/README.md").read_text()
    for path in (tmp_path / "run").rglob("*"):
        if path.is_file() and not {"report", "checkpoints"} & {*path.parts}:
            found = content_of(path).lower()
            assert [
                word
                for word in ("jane", "ann roe", "mrn47", "site-packages", str(tmp_path), os.getcwd())
                if word.lower().encode() in found
            ] == [], path

    manifest.write_text("input,target,subject,split\nMRN472.ome.tif,he2.png,JANE  DOE,test")
    vstain(
        "evaluate", tmp_path / "run", "--manifest", manifest, "--output_dir", tmp_path / "scores", "--stain", "other"
    )
    assert "trained on the same groups (JANE DOE)" in (tmp_path / "scores/metrics.json").read_text()


def test_codes_differ_between_models_and_outlast_fine_tuning():
    first, second = (without_names([{"group": "P1", "split": "train", "digest": digest}]) for digest in "ab")
    assert first[0]["codes"] != second[0]["codes"]
    tuned = without_names([*first, {"group": "P2", "split": "train", "digest": "c"}])
    assert [KnownPatients(tuned).entry_of(name) for name in ("p1", "p2", "p3")] == [first[0], tuned[1], None]


def test_a_note_that_names_a_row_is_not_shared():
    notes = ["Rows a_12 and b do not line up.", "The manifest notes: not simulated", "Too coarse: 1 of the fields."]
    assert shareable_notes(notes, [{"id": "A_12", "group": "1"}]) == notes[2:]
    assert shareable_notes(["Astray: 2, such as my scans/12.tif. Check them."], []) == ["Astray: 2. Check them."]


@pytest.mark.parametrize(
    "argument",
    ["$open('ran', 'w')", "@model", "%other.json::x", [1, {"a": "$1"}], {"_target_": "open"}, {"a::b": 1}],
)
def test_a_received_model_with_code_among_its_arguments_is_refused(run_folder, pairs, tmp_path, argument):
    received = shutil.copytree(run_folder, tmp_path / "received", ignore=shutil.ignore_patterns("report", "checkp*"))
    facts = json.loads((received / "configs/model.json").read_text())
    facts["network"]["arguments"]["additive"] = argument
    (received / "configs/model.json").write_text(json.dumps(facts))
    command = "train", "registain", "--manifest", pairs, "--init", received, "--output_dir", tmp_path / "mine"
    assert "could run as code" in fails(*command)
    assert not (tmp_path / "mine").exists()


def test_an_edit_anywhere_in_a_large_training_file_is_noticed(tmp_path, capsys):
    manifest = write_pairs(tmp_path, ["train", "val"], (64, 96))
    os.truncate(tmp_path / "he0.png", 130 << 20)  # A reader ignores what follows the picture.
    command = "train", "registain", "--manifest", manifest, "--output_dir", tmp_path / "run", *QUICK, "--max_steps", 1
    vstain(*command)
    with (tmp_path / "he0.png").open("r+b") as file:
        file.seek(3 << 19)  # Between the first two blocks that a quick digest reads.
        file.write(b"x")
    assert "other data" in fails(*command)
