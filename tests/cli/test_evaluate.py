import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio

from monai_vstain import load_model
from monai_vstain.slides import open_slide
from tests.helpers import QUICK, fails, save_scan, save_stain, scan, stain, vstain, write_pairs


@pytest.fixture
def evaluate(run_folder, pairs, tmp_path):
    def arguments(text, *more):
        (tmp_path / "m.csv").write_text(text)
        folders = "--dataset_dir", pairs.parent, "--output_dir", tmp_path / "out"
        return "evaluate", run_folder, "--manifest", tmp_path / "m.csv", *folders, *more

    return arguments


def results(tmp_path):
    with (tmp_path / "out/metrics.csv").open() as file:
        return json.loads((tmp_path / "out/metrics.json").read_text()), list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("change", "which", "ids"),
    [(("", ""), "test", ["f4"]), ((",test", ",train"), "val", ["f3"]), (("split", "x_"), "untrained", ["f3", "f4"])],
)
def test_which_rows_are_scored(evaluate, pairs, tmp_path, change, which, ids):
    vstain(*evaluate(pairs.read_text().replace(*change)))
    summary, rows = results(tmp_path)
    assert (summary["rows"], [row["id"] for row in rows]) == (which, ids)


def test_scores_are_those_of_the_inferred_pixels(evaluate, run_folder, pairs, tmp_path):
    vstain(*evaluate(pairs.read_text()))
    virtual = load_model(run_folder).predict(open_slide(pairs.parent / "af4.ome.tif").read(), mpp=0.5)
    expected = peak_signal_noise_ratio(open_slide(pairs.parent / "he4.png").read(), virtual)
    summary, _ = results(tmp_path)
    assert summary["metrics"]["psnr"] == pytest.approx(expected, abs=0.01)
    assert {"psnr", "ssim_aligned", "delta_e"} < summary["baseline"].keys() < summary["metrics"].keys()


def test_a_misaligned_target_scores_well_only_after_aligning(evaluate, tmp_path):
    save_scan(tmp_path / "a.tif", scan((192, 192), 8))
    save_stain(tmp_path / "a.png", np.roll(stain((192, 192), 8), (3, -4), axis=(1, 2)))
    vstain(*evaluate(f"input,target\n{tmp_path}/a.tif,{tmp_path}/a.png\n"))
    scores = results(tmp_path)[0]["metrics"]
    assert scores["drift_px"] == pytest.approx(5, abs=0.5)
    assert scores["psnr_aligned"] > scores["psnr"] + 4


def test_users_text_is_carried_and_stays_text(evaluate, tmp_path):
    text = "id,input,target,Site,psnr\n=1+1,af3.ome.tif,he3.png,<b>north,7\n<script>,af4.ome.tif,he4.png,south,8\n"
    vstain(*evaluate(text, "--by", "site"))
    summary, rows = results(tmp_path)
    assert [(row["id"], row["Site"], row["manifest_psnr"]) for row in rows] == [
        ("'=1+1", "<b>north", "7"),
        ("<script>", "south", "8"),
    ]
    assert summary["by"]["values"]["south"]["metrics"]["psnr"] == pytest.approx(float(rows[1]["psnr"]))
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;b&gt;north" in page
    assert page.count("<figure>") == 2 * 5


def test_training_rows_cannot_pass_as_held_out(evaluate):
    assert "trained on this test row" in fails(*evaluate("input,target,split\naf0.ome.tif,he0.png,test\n"))
    assert "trained on every row" in fails(*evaluate("input,target\naf0.ome.tif,he0.png\n"))


def test_an_earlier_report_is_replaced_only_when_asked(evaluate, pairs, tmp_path, capsys):
    vstain(*evaluate(pairs.read_text()))
    vstain(*evaluate(pairs.read_text()))
    assert "Already scored" in capsys.readouterr().out
    assert "--overwrite" in fails(*evaluate(pairs.read_text(), "--by", "group"))
    vstain(*evaluate(pairs.read_text(), "--by", "group", "--overwrite"))
    assert list(results(tmp_path)[0]["by"]["values"]) == ["P4"]


def test_poorly_stained_fields_are_scored_apart(evaluate, pairs, tmp_path):
    save_stain(tmp_path / "pale.png", 1 - (1 - stain((96, 192), 4, 128)) * 0.12)
    text = f"id,input,target\ngood,af3.ome.tif,he3.png\npale,af4.ome.tif,{tmp_path}/pale.png\n"
    vstain(*evaluate(text, "--counter", "classical"))
    summary, (good, pale) = results(tmp_path)
    assert (good["set_apart"], bool(pale["set_apart"])) == ("", True)
    assert [part["metrics"]["psnr"] for part in (summary, summary["set_apart"])] == [
        float(r["psnr"]) for r in (good, pale)
    ]
    assert "the classical counter" in (tmp_path / "out/report.html").read_text()
    vstain(*evaluate(text, "--stain", "other", "--overwrite"))
    assert not {"set_apart", "nuclei"} & set(results(tmp_path)[0])


@pytest.mark.filterwarnings("ignore:builtin type")
def test_itk_applies_the_saved_field_as_we_do(evaluate, tmp_path):
    import itk

    save_scan(tmp_path / "a.tif", scan((128, 192), 8))
    save_stain(tmp_path / "a.png", np.roll(stain((128, 192), 8), (3, -6), axis=(1, 2)))
    vstain(*evaluate(f"input,target\n{tmp_path}/a.tif,{tmp_path}/a.png\n", "--save_flow", "--stain", "other"))
    field = itk.imread(tmp_path / "out/flow/1.flow.nii.gz", itk.Vector[itk.F, 2])
    assert np.median(itk.array_from_image(field), axis=(0, 1)) == pytest.approx((-6, 3), abs=0.5)
    real, ours = (open_slide(tmp_path / f"out/flow/1.{name}.png").read()[1] for name in ("real", "warped"))
    image = itk.image_from_array(real.astype(np.float32))
    theirs = itk.warp_image_filter(image, displacement_field=field, output_parameters_from_image=image)
    assert np.abs(itk.array_from_image(theirs) - ours)[10:-10, 10:-10].max() <= 0.51
    assert "trained registration network" in (tmp_path / "out/report.html").read_text()


def test_several_models_give_one_table_with_paired_tests(run_folder, pairs, tmp_path):
    vstain(
        "train",
        "registain",
        "--manifest",
        pairs,
        "--preset",
        "transunet",
        "--max_steps",
        2,
        "--output_dir",
        tmp_path / "tu",
        *QUICK,
    )
    assert not (tmp_path / "tu/models/registration.pt").exists()
    manifest = write_pairs(tmp_path / "new", ["test"] * 3, (96, 150))
    arguments = "evaluate", run_folder, tmp_path / "tu", "--manifest", manifest, "--output_dir", tmp_path / "out"
    vstain(*arguments)
    vstain(*arguments)
    first, second = (pd.read_csv(tmp_path / "out" / name / "metrics.csv")["psnr"] for name in ("model", "tu"))
    row = pd.read_csv(tmp_path / "out/metrics.csv").set_index(["model", "score"]).loc["tu", "psnr"]
    assert (row["difference"], row["p"]) == pytest.approx(
        ((second - first).mean(), stats.ttest_rel(second, first).pvalue)
    )
    assert row["high"] < 0


@pytest.mark.parametrize(("seed", "astray"), [(8, False), (9, True)])
def test_a_pair_of_two_different_tissues_is_named(evaluate, tmp_path, capsys, seed, astray):
    save_scan(tmp_path / "a.tif", scan((192, 192), 8))
    save_stain(tmp_path / "a.png", stain((192, 192), seed))
    vstain(*evaluate(f"input,target\n{tmp_path}/a.tif,{tmp_path}/a.png\n", "--stain", "other"))
    assert ("do not line up" in capsys.readouterr().out) == astray
