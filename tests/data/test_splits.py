"""One patient stays on one side, whatever the column is called."""

import pytest

from monai_vstain.data import assign_splits, read_manifest
from monai_vstain.data.splits import assign_folds
from monai_vstain.utils import InputError


def rows_of(tmp_path, header, lines):
    (tmp_path / "m.csv").write_text(
        "\n".join([f"input,{header}", *(f"{n}.tif,{line}" for n, line in enumerate(lines))])
    )
    return read_manifest(tmp_path / "m.csv", ["input"])


@pytest.mark.parametrize("column", ["patient", "Patient ID", "PatientID", "subject", "case_no", "slide", "Slide ID"])
def test_one_patient_in_train_and_test_is_refused(tmp_path, column):
    header = f"{column},group,split"
    with pytest.raises(InputError, match=f"line 4: this test row has the same {column}, 'p1',.*line 2"):
        assign_splits(rows_of(tmp_path, header, ["P1,a,train", "P2,b,val", "p1,c,test"]))
    assert assign_splits(rows_of(tmp_path, header, ["P1,a,train", "P1,b,val", "P2,c,test"])) == ["train", "val", "test"]


def test_each_patient_may_have_a_slide_1(tmp_path):
    rows = rows_of(tmp_path, "patient,slide,split", ["P1,1,train", "P2,1,val", "P3,1,test"])
    assert assign_splits(rows) == ["train", "val", "test"]


@pytest.mark.parametrize("seed", range(5))
def test_our_splits_keep_groups_patients_and_slides_together(tmp_path, seed):
    lines = [f"G{n // 3}-{n % 3 > 0},P{n // 3}-{n % 3 > 1},S{n // 6}" for n in range(24)]
    rows = rows_of(tmp_path, "group,Patient ID,slide", lines)
    for parts in (assign_splits(rows, seed=seed), assign_folds(rows, 2, seed=seed)):
        assert len(set(parts)) == 2
        assert all(len(set(parts[start : start + 6])) == 1 for start in range(0, 24, 6))


def test_patients_stay_together_where_groups_cut_across_them(tmp_path):
    splits = assign_splits(rows_of(tmp_path, "patient,group", [f"P{n // 2},{'ab'[n % 2]}" for n in range(8)]))
    assert splits.count("val") == 2
    assert splits[::2] == splits[1::2]
