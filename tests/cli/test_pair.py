import json
import shutil

import numpy as np
import pytest

from monai_vstain.pairing import cutting
from monai_vstain.pairing.records import PairRecord
from monai_vstain.slides import open_slide
from tests.helpers import QUICK, disk_full_at, fails, save_scan, save_stain, vstain
from tests.registration.sections import (
    WHITE,
    as_bytes,
    disturbed,
    label_free,
    read_table,
    save_pair,
    section,
    write_table,
)

FAST = ("--field_size", 128, "--mutual_information", "false", "--jobs", 1)


def pair(folder, *options):
    return "pair", "--manifest", folder / "m.csv", "--output_dir", folder / "out", *options


def kept(folder):
    return [line["id"] for line in read_table(folder / "out/manifest.csv")]


def edit_table(path, edits):
    write_table(path, [line | edits.get(line["id"], {}) for line in read_table(path)], ";")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two disturbed slides after ``pair`` and ``train``, with every default of ``pair`` but the field size."""
    folder = tmp_path_factory.mktemp("slides")
    save_pair(folder, "a", section(0), degrees=140, scale=1.07)
    save_pair(folder, "b", section(1), degrees=-65, scale=0.94, mirror=False)
    write_table(folder / "m.csv", [{"input": f"{name}.ome.tif", "target": f"{name}.png"} for name in "ab"])
    vstain(*pair(folder, "--field_size", 128, "--jobs", 1))
    vstain(
        "train",
        "registain",
        "--manifest",
        folder / "out/manifest.csv",
        "--output_dir",
        folder / "model",
        *QUICK,
        "--max_steps",
        60,
    )
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run on a train and a test pair whose transforms are given. Each has one field of other tissue."""
    folder, rows = tmp_path_factory.mktemp("finished"), []
    for seed, (name, split) in enumerate((("a", "train"), ("b", "test"))):
        spoilt = section(seed).copy()
        spoilt[:, :128, :128] = section(5)[:, :128, :128]
        truth = save_pair(folder, name, spoilt, section(seed))
        (folder / f"{name}.json").write_text(json.dumps({"moving_to_fixed": truth[:2].tolist()}))
        files = {"input": f"{name}.ome.tif", "target": f"{name}.png", "Transform": f"{name}.json"}
        rows.append({"id": name, **files, "patient": f"00{seed}", "split": split, "site": "Zürich"})
    write_table(folder / "m.csv", rows)
    vstain(*pair(folder, *FAST))
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture
def aligned_fields(monkeypatch):
    """The fields that are aligned from now on."""
    calls, real = [], cutting.align_field
    monkeypatch.setattr(cutting, "align_field", lambda *given: calls.append(given[3]) or real(*given))
    return calls


def test_pair_train_and_infer_run_in_a_row(trained):
    assert len(kept(trained)) == 8
    vstain("infer", trained / "model", "--input", trained / "b.ome.tif", "--output_dir", trained / "stained")
    virtual, real = open_slide(trained / "stained/b.stained.ome.tif").read(), as_bytes(section(1))
    assert np.corrcoef(virtual[0, 20:-20, 20:-20].ravel(), real[0, 20:-20, 20:-20].ravel())[0, 1] > 0.7


def test_fields_hold_the_exact_input_and_the_stain_that_belongs_to_it(trained):
    line = read_table(trained / "out/manifest.csv")[1]
    source, target = (open_slide(trained / "out" / line[column]) for column in ("input", "target"))
    assert (line["field_x"], line["field_y"], line["group"], line["slide"]) == ("128", "0", "a", "a")
    assert (source.channel_names, source.mpp, target.mpp) == (("DAPI", "TRITC"), (0.5, 0.5), (0.5, 0.5))
    np.testing.assert_array_equal(source.read(), label_free(section(0))[:, :128, 128:])
    assert np.abs(target.read() - as_bytes(section(0))[:, :128, 128:].astype(int)).mean() < 1.5


def test_columns_are_carried_over(folder):
    lines = read_table(folder / "out/manifest.csv")
    assert {(line["group"], line["split"], line["site"]) for line in lines} == {
        ("000", "train", "Zürich"),
        ("001", "test", "Zürich"),
    }
    assert "Transform" not in lines[0]


def test_overrules_and_regions_survive_reruns_that_align_nothing_again(folder, aligned_fields):
    assert "a_x0_y0_w128" not in kept(folder)
    edits = {
        "a_x0_y0_w128": {"overrule": "Keep", "comment": "fine"},
        "a_x128_y0_w128": {"status": "dropped", "reason": "ugly"},
    }
    edit_table(folder / "out/fields.csv", edits)
    to_stain = np.linalg.inv(disturbed(section(1))[1])
    for column, (x, y) in (("regions", (60, 200)), ("target_regions", (to_stain @ (200, 60, 1))[:2])):
        geometry = {"type": "Polygon", "coordinates": [[[x, y], [x + 9, y], [x, y + 9], [x, y]]]}
        feature = {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": "Ignore*"}}}
        (folder / f"{column}.geojson").write_text(json.dumps([feature]))
        edit_rows = [
            line | {column: f"{column}.geojson" * (line["id"] == "b")} for line in read_table(folder / "m.csv")
        ]
        write_table(folder / "m.csv", edit_rows)
    for extra in ((), (), ("--overwrite",)):
        vstain(*pair(folder, *FAST, *extra))
        assert kept(folder) == ["a_x0_y0_w128", "a_x0_y128_w128", "a_x128_y128_w128", "b_x128_y128_w128"]
    first = read_table(folder / "out/fields.csv")[0]
    assert (first["status"], first["reason"], first["comment"]) == ("kept by overrule", "not aligned", "fine")
    assert not aligned_fields


def test_an_overrule_outlives_a_run_in_which_its_slide_fails(folder):
    edit_table(folder / "out/fields.csv", {"a_x0_y0_w128": {"overrule": "keep"}})
    (folder / "a.png").rename(folder / "away.png")
    assert "a.png: no such file" in fails(*pair(folder, *FAST))
    failed = [
        (line["id"], line["reason"]) for line in read_table(folder / "out/fields.csv") if line["status"] == "failed"
    ]
    assert [(name, "a.png: no such file" in reason) for name, reason in failed] == [("a", True)]
    (folder / "away.png").rename(folder / "a.png")
    vstain(*pair(folder, *FAST))
    assert "a_x0_y0_w128" in kept(folder)


def test_a_mistyped_overrule_is_named(folder):
    edit_table(folder / "out/fields.csv", {"a_x0_y0_w128": {"overrule": "yes"}})
    assert "fields.csv, line 2: overrule is 'yes'" in fails(*pair(folder, *FAST))


def test_an_interrupted_run_goes_on_where_it_stopped(folder, finished, monkeypatch, aligned_fields):
    shutil.rmtree(folder / "out")
    save = PairRecord.save

    def save_and_stop(record, where):
        save(record, where)
        if len(aligned_fields) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(cutting, "_CHECKPOINT_S", -1)
        patch.setattr(PairRecord, "save", save_and_stop)
        assert "Interrupted" in fails(*pair(folder, *FAST))
    assert not (folder / "out/manifest.csv").exists()
    vstain(*pair(folder, *FAST))
    assert len(aligned_fields) == 8
    assert (folder / "out/fields.csv").read_text() == (finished / "out/fields.csv").read_text()


def test_shards_give_the_tables_of_one_process(folder, finished, aligned_fields):
    shutil.rmtree(folder / "out")
    vstain(*pair(folder, *FAST, "--shard", "2/3"))  # It gets no pair.
    vstain(*pair(folder, *FAST, "--shard", "1/3"))
    assert (len(aligned_fields), list((folder / "out").glob("*.csv"))) == (4, [])
    vstain(*pair(folder, *FAST, "--shard", "0/3"))
    assert len(aligned_fields) == 8
    for name in ("fields.csv", "manifest.csv", "pairing.json"):
        assert (folder / "out" / name).read_text() == (finished / "out" / name).read_text()


def test_a_full_disk_leaves_nothing_that_looks_finished(folder):
    shutil.rmtree(folder / "out")
    with disk_full_at(20_000):
        assert "free some space" in fails(*pair(folder, *FAST))
    assert not [path for path in (folder / "out").rglob("*") if path.suffix in (".csv", ".part", ".tif")]


def test_earlier_results_are_only_replaced_on_request(folder, aligned_fields):
    assert "another --min_eosin" in fails(*pair(folder, *FAST, "--min_eosin", 0.1))
    assert "other options" in fails(*pair(folder, *FAST, "--margin", 9))
    save_stain(folder / "a.png", disturbed(section(0))[0])
    assert "aligned/a: was cut from other files" in fails(*pair(folder, *FAST))
    vstain(*pair(folder, *FAST, "--overwrite"))
    assert len(aligned_fields) == 4
    assert "a_x0_y0_w128" in kept(folder)
    edit_table(folder / "out/manifest.csv", {})
    assert "has been edited" in fails(*pair(folder, *FAST))
    shutil.copy(folder / "m.csv", folder / "manifest.csv")
    assert "both an input and a result" in fails(
        "pair", "--manifest", folder / "manifest.csv", "--output_dir", folder, "--overwrite"
    )


def test_a_model_drops_low_scores_but_never_from_test_rows_nor_nearly_all(folder, trained):
    before, model = kept(folder), ("--model", trained / "model", "--overwrite")
    assert "does not stain" in fails(*pair(folder, *FAST, "--model", "nuclei", "--overwrite"))
    assert "would drop 3 of 3 fields, as the 10th" in fails(*pair(folder, *FAST, *model, "--min_psnr", 50))
    assert kept(folder) == before
    vstain(*pair(folder, *FAST, *model, "--min_psnr", 0, "--min_ssim", 0))
    scores = {line["id"]: float(line["psnr"]) for line in read_table(folder / "out/fields.csv") if line["psnr"]}
    assert sorted(scores) == sorted(name for name in before if name.startswith("a"))
    vstain(*pair(folder, *FAST, *model, "--min_psnr", min(scores.values()) + 0.001, "--min_ssim", 0))
    assert set(before) - set(kept(folder)) == {min(scores, key=scores.get)}
    assert "Histograms of PSNR and SSIM" in (folder / "out/report.html").read_text()


def test_aligned_pairs_pass_through_and_a_false_claim_is_pointed_out(tmp_path, capsys):
    save_scan(tmp_path / "-a.ome.tif", label_free(section(0)), mpp=None)
    save_stain(tmp_path / "a.png", section(0))
    save_stain(tmp_path / "b.png", section(1))
    write_table(tmp_path / "m.csv", [{"id": name, "input": "-a.ome.tif", "target": f"{name}.png"} for name in "ab"])
    vstain("pair", "--manifest", tmp_path / "m.csv", "--output_dir", tmp_path, "--aligned", "--mpp", 0.4, "--jobs", 1)
    first = read_table(tmp_path / "manifest.csv")[0]
    assert (first["input"], first["target"], first["mpp"]) == ("./-a.ome.tif", "a.png", "0.4")
    doubts = [line for line in capsys.readouterr().out.splitlines() if "does not confirm" in line]
    assert [line[0] for line in doubts] == ["b"]
    vstain(*pair(tmp_path, *FAST, "--aligned"))
    cut = open_slide(tmp_path / "out" / read_table(tmp_path / "out/manifest.csv")[0]["target"])
    np.testing.assert_array_equal(cut.read(), as_bytes(section(0))[:, :128, :128])


def test_blank_and_unreadable_slides_do_not_stop_one_with_two_pieces_in_parallel(tmp_path):
    save_pair(tmp_path, "two", np.concatenate([section(2, 192), section(3, 192)], axis=2))
    save_stain(tmp_path / "blank.png", np.broadcast_to(WHITE, (3, 300, 300)))
    (tmp_path / "cut.png").write_bytes((tmp_path / "two.png").read_bytes()[:5000])
    rows = [{"id": name, "input": "two.ome.tif", "target": f"{name}.png"} for name in ("blank", "cut", "two")]
    write_table(tmp_path / "m.csv", rows)
    blank, cut = fails(*pair(tmp_path, "--field_size", 192, "--mutual_information", "false", "--jobs", 2)).splitlines()
    assert "line 2" in blank
    assert "blank.png: shows no tissue" in blank
    assert "cut.png: is truncated" in cut
    assert kept(tmp_path) == ["two_x0_y0_w192", "two_x192_y0_w192"]
    assert (tmp_path / "out/report.html").read_text().count("<b>Failed:</b>") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patient": "000"}, "same patient"),
        ({"id": "A"}, "would share the name"),
        ({"aligned": "perhaps"}, "aligned is 'perhaps'"),
        ({"aligned": "true"}, "more than one of"),
        ({"split": ""}, "split is empty"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_work(finished, tmp_path, change, message):
    first, second = read_table(finished / "m.csv")
    write_table(tmp_path / "m.csv", [first, second | change])
    assert message in fails(*pair(tmp_path))
    assert not (tmp_path / "out").exists()
