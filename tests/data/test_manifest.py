import numpy as np
import pytest

from monai_vstain.data import assign_splits, list_inputs, read_manifest
from monai_vstain.utils import InputError


def rows_of(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    return read_manifest(tmp_path / "m.csv", ["input"])


@pytest.mark.parametrize(
    "text",
    [
        "id,input,mpp,patient\n007,é/a.tif,0.5,NA\n",
        "\ufeffID;Input;MPP;Patient\r\n007;é\\a.tif;0,5;NA\r\n;;;\r\n",
        "Our slides\n\nid\tinput\tmpp\tgroup\t\n 007 \té/a.tif\t0.50\tNA\t\n",
        '"id", "input", "mpp", "group"\r"007", "é/a.tif", "5e-1", "NA"',
    ],
)
def test_a_manifest_as_spreadsheets_save_it(tmp_path, text):
    (row,) = rows_of(tmp_path, text)
    assert (row.id, row.paths("input"), row.mpp, row.group) == ("007", (tmp_path / "é/a.tif",), 0.5, "NA")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image\na.tif\n", "no header with the columns input"),
        ("input\n", "no rows"),
        ("input,Input\na,b\n", "'input' twice"),
        ("input,mpp\na.tif,0,5\n", "line 2: has more cells"),
    ],
)
def test_an_unusable_table_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(tmp_path, text)


@pytest.mark.parametrize("seed", range(8))
def test_made_splits_keep_groups_together_whatever_the_row_order(tmp_path, seed):
    random = np.random.default_rng(seed)
    lines = [f"{n}.tif,P{group}" for n, group in enumerate([0, 1, *random.integers(0, 3 + 4 * seed, 60)])]
    held = []
    for order in (lines, lines[::-1]):
        rows = rows_of(tmp_path, "\n".join(["input,group", *order]))
        splits = assign_splits(rows, seed=seed)
        train, val = ({r.group for r, s in zip(rows, splits, strict=True) if s == name} for name in ("train", "val"))
        assert train
        assert not train & val
        assert len(val) == -(-len(train | val) // 10)
        held.append(val)
    assert held[0] == held[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input\na\nb\n", "--group_by row"),
        ("input,group,split\na,P1,train\nb,p1 ,TEST\n", r"line 3: this test row has the same group, 'p1',.*line 2"),
        ("input,split\na,train\nb,\nc,tset\n", "line 3: its split is empty.*\n.*line 4: split is 'tset'"),
        ("input,split\na,val\n", "no train rows"),
    ],
)
def test_unsafe_splits_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        assign_splits(rows_of(tmp_path, text))


@pytest.mark.parametrize(("column", "group_by"), [("group", None), ("patient", None), ("site", "site")])
@pytest.mark.parametrize("spelling", ["Patient\u00a01", "patient  1"])
def test_a_patient_is_one_however_the_spaces_were_typed(tmp_path, column, group_by, spelling):
    (tmp_path / "m.csv").write_text(f"input,{column},split\na.tif,patient 1,train\nb.tif,{spelling},test\n")
    with pytest.raises(InputError, match="as a train row"):
        assign_splits(read_manifest(tmp_path / "m.csv", ["input"]), group_by)


def test_given_splits_hold_and_validation_never_takes_test_rows(tmp_path):
    given = rows_of(tmp_path, "input,group,split\na,P,Train\nb,P,validation\nc,Q,test\n")
    assert assign_splits(given) == ["train", "val", "test"]
    splits = assign_splits(rows_of(tmp_path, "input,group,split\na,P,train\nb,P,train\nc,Q,test\n"))
    assert (sorted(splits[:2]), splits[2]) == (["train", "val"], "test")
    assert sorted(assign_splits(rows_of(tmp_path, "input\na\nb\n"), "row")) == ["train", "val"]


def test_inputs_and_their_result_names(tmp_path):
    for name in ("a.ome.tif", "b.v2.PNG", "a.stained.ome.tif", "._a.tif", "notes.md"):
        (tmp_path / name).touch()
    assert [item.name for item in list_inputs(tmp_path)] == ["a", "b.v2"]
    (tmp_path / "A.jpg").touch()
    with pytest.raises(InputError, match="would share the result name"):
        list_inputs(tmp_path)
    rows_of(tmp_path, "id,input\none,1/af.tif\ntwo,2/af.tif\n")
    assert [item.name for item in list_inputs(tmp_path / "m.csv")] == ["one", "two"]
    rows_of(tmp_path, "id,input\n../one,1/af.tif\ntwo,2/af.tif\n")
    with pytest.raises(InputError, match="would share the result name"):
        list_inputs(tmp_path / "m.csv")
