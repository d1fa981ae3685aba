import json

import numpy as np
import pytest

from tests.helpers import fails, save_scan, save_stain, vstain
from tests.registration.sections import WHITE, label_free, read_table, section, write_table


@pytest.fixture
def slides(tmp_path):
    """One good slide, and one whose top row of fields has faded away and whose second row is merely pale."""
    (tmp_path / "slides").mkdir()
    good = section(0, 384, 0)
    faded = good.copy()
    for rows, strength in ((np.s_[:, :128], 0.25), (np.s_[:, 128:256], 0.65)):
        faded[rows] = WHITE * (good[rows] / WHITE) ** strength
    save_stain(tmp_path / "slides/good.png", good)
    save_stain(tmp_path / "slides/faded.png", faded)
    return tmp_path / "slides"


def qc(source, out, *options):
    vstain("qc", source, "--output_dir", out, "--field_size", 128, *options)
    return read_table(out / "qc.csv"), json.loads((out / "qc.json").read_text())


def poor(table):
    return {(line["slide"], line["y"]) for line in table if line["verdict"] == "poorly stained"}


def test_it_maps_the_poorly_stained_share_of_each_slide(slides, tmp_path):
    table, summary = qc(slides, tmp_path / "out")
    assert len(table) == 18
    assert poor(table) == {("faded", "0")}
    assert summary["poorly_stained_share"] == pytest.approx({"faded": 1 / 3, "good": 0}, abs=0.03)
    assert (tmp_path / "out/report.html").read_text().count("<rect") == 18
    assert "pass --overwrite" in fails("qc", slides, "--output_dir", tmp_path / "out")


def test_thresholds_fitted_to_grades_can_be_set(slides, tmp_path):
    table, _ = qc(slides, tmp_path / "out")
    for line in table:
        line["grade"] = "Poor" if line["slide"] == "faded" and line["y"] != "256" else "well"
    fitted, summary = qc(slides, tmp_path / "fit", "--graded", write_table(tmp_path / "graded.csv", table, ";"))
    assert poor(fitted) == {("faded", "0"), ("faded", "128")}
    nuclear, eosin = summary["thresholds"].values()
    assert poor(qc(slides, tmp_path / "set", "--min_nuclear_fraction", nuclear, "--min_eosin", eosin)[0]) == poor(
        fitted
    )
    options = "--output_dir", tmp_path / "other", "--graded", tmp_path / "graded.csv"
    assert "is not a field of this run" in fails("qc", slides, *options)
    assert "both an input and a result" in fails(
        "qc", slides, "--output_dir", tmp_path / "fit", "--graded", tmp_path / "fit/qc.csv", "--overwrite"
    )


def test_other_stains_are_not_graded(slides, tmp_path):
    table, _ = qc(slides / "faded.png", tmp_path / "out", "--stain", "other")
    assert {line["verdict"] for line in table} == {"not graded"}
    assert "eosin_intensity" not in table[0]
    assert "H&E alone" in fails("qc", slides, "--stain", "other", "--min_eosin", 0.1)


def test_bad_slides_do_not_stop_the_others(slides, tmp_path):
    save_stain(slides / "blank.png", np.broadcast_to(WHITE, (3, 200, 200)))
    save_scan(slides / "af.ome.tif", label_free(section()))
    (slides / "cut.png").write_bytes((slides / "good.png").read_bytes()[:999])
    af, cut = fails("qc", slides, "--output_dir", tmp_path / "out").splitlines()
    assert "af.ome.tif: has 2 channels" in af
    assert "cut.png: is truncated" in cut
    verdicts = {line["slide"]: line["verdict"] for line in read_table(tmp_path / "out/qc.csv")}
    assert "failed" in verdicts.values()
    assert (verdicts["blank"], verdicts["good"]) == ("no tissue", "well stained")


def test_tissue_that_is_all_under_ink_is_not_called_absent(tmp_path, capsys):
    save_stain(tmp_path / "inked.png", section(0, 256, 8) * np.reshape([0.1, 0.7, 0.5], (3, 1, 1)))
    qc(tmp_path / "inked.png", tmp_path / "out")
    assert "inked: not graded. 100% of its tissue lies under ink" in capsys.readouterr().out
    assert [(line["verdict"], line["reason"]) for line in read_table(tmp_path / "out/qc.csv")] == [
        ("not graded", "under ink")
    ]


def test_a_manifests_text_stays_text(slides, tmp_path):
    rows = [{"id": "<b>x</b>", "target": "good.png", "site": "=1+1"}, {"id": "y", "target": "<script>.png"}]
    assert "line 3" in fails("qc", write_table(slides / "m.csv", rows), "--output_dir", tmp_path / "out")
    assert read_table(tmp_path / "out/qc.csv")[0]["site"] == "'=1+1"
    assert "<script>" not in (tmp_path / "out/report.html").read_text()
