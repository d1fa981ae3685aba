"""Workbooks, folders and foreign paths as manifests, and the other tables that users write."""

import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_vstain.data import Row, assign_splits, list_inputs, read_manifest
from monai_vstain.data.splits import assign_folds
from monai_vstain.pairing.files import read_landmarks
from monai_vstain.slides import ArraySlide
from monai_vstain.utils import InputError, write_csv
from tests.helpers import save_scan


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = workbook(
        ["Our slides"], [], ["ID", "Input", "Patient", "mpp"], [7, "a.tif", "NA", 0.1 + 0.2], [8.0, "b.tif"]
    )
    book.active["A4"].number_format = "000"
    book.active.merge_cells("C4:C5")
    book.create_sheet("Notes", 0).append(["nothing"])
    book.save(tmp_path / "m.xlsx")
    rows = read_manifest(tmp_path / "m.xlsx", ["input"])
    assert [(row.id, row.group, row.mpp) for row in rows] == [("007", "NA", 0.3), ("8", "NA", None)]
    assert rows[1].where.endswith("m.xlsx, line 5")
    assert [item.name for item in list_inputs(tmp_path / "m.xlsx")] == ["a", "b"]


def test_an_unclear_workbook_names_its_cause(tmp_path):
    book = workbook(["input"], ["a.tif"])
    book.copy_worksheet(book.active)["A2"] = "b.tif"
    book.save(tmp_path / "two.xlsx")
    assert read_manifest(f"{tmp_path}/two.xlsx::sheet=sheet copy", ["input"])[0].id == "b.tif"
    workbook(["input", "group"], ["a.tif", "=LEFT(A2)"]).save(tmp_path / "formula.xlsx")
    book.active["XFD1048576"] = "far"
    book.save(tmp_path / "vast.xlsx")
    touch(tmp_path, "empty.xlsx", "old.xls")
    causes = {"two.xlsx": "::sheet=", "formula.xlsx": "B2 has no stored", "vast.xlsx": "limit", "empty.xlsx": "damaged"}
    for name, cause in (causes | {"old.xls": "save it as .xlsx"}).items():
        with pytest.raises(InputError, match=cause):
            read_manifest(tmp_path / name, ["input"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'input,note\na.tif,"5 cm\nb.tif,x\n', "line 2: opens a quotation mark"),
        (b'input,note\na.tif,"5 cm\n' + b"b.tif,x\n" * 20000, "line 2: opens a quotation mark"),
        (b"input,mpp,,\na.tif,1,25,\n", "line 2: has more cells"),
        (b"input,mpp (nm)\na.tif,250\n", "is not in µm"),
        ("input\na.tif".encode("utf-16-le"), "CSV UTF-8"),
    ],
    ids=["quote", "long quote", "comma", "unit", "utf-16 without a mark"],
)
def test_an_unclear_text_table_names_its_cause(tmp_path, data, cause):
    (tmp_path / "m.csv").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path / "m.csv", ["input"])


def test_marks_that_keep_text_as_text_are_taken_off(tmp_path):
    write_csv(tmp_path / "m.csv", [{"input": "-a.tif", "id": "=1", "mpp": "0,5 µm"}])
    with (tmp_path / "m.csv").open("a") as file:
        file.write('input,id,mpp\nb.tif\u200b,"=""007""",NA\n')
    rows = read_manifest(tmp_path / "m.csv", ["input"])
    assert [(row.get("input"), row.id, row.mpp) for row in rows] == [("-a.tif", "=1", 0.5), ("b.tif", "007", None)]


@pytest.mark.parametrize(
    "cell", ["AF\\É.TIF", ".\\af\\é.tif", "D:\\Lab\\Study\\af\\é.tif", '"""D:\\study\\af\\é.tif"""']
)
def test_paths_from_windows_and_macos(tmp_path, cell):
    touch(tmp_path, name := unicodedata.normalize("NFD", "study/af/é.tif"))
    (tmp_path / "study/m.csv").write_text(f"input\n{cell}\n", encoding="utf-8")
    assert read_manifest(tmp_path / "study/m.csv", ["input"])[0].paths("input")[0].samefile(tmp_path / name)


def test_a_windows_path_is_not_matched_by_its_file_name_alone(tmp_path):
    touch(tmp_path, "af.tif")
    with pytest.raises(InputError, match="Windows drive"):
        Row({"input": "C:\\P1\\af.tif"}, "", tmp_path).paths("input")


def test_folders_stand_in_for_a_manifest(tmp_path):
    touch(tmp_path, "input/train/P1/a.ome.tif", "input/test/P2/a.tif", "input/test/P2/.a.tif", "input/Thumbs.db")
    touch(tmp_path, "Targets/train/P1/A.png", "Targets/test/P2/a.svs")
    for source in (tmp_path, f"{tmp_path}/input|{tmp_path}/Targets"):
        rows = read_manifest(source, ["input", "target"])
        assert [(row.id, row.group, row.paths("target")[0].name) for row in rows] == [
            ("test_P2_a", "P2", "a.svs"),
            ("train_P1_a", "P1", "A.png"),
        ]
        assert assign_splits(rows) == ["test", "train"]
    touch(tmp_path, "input/b.tif")
    with pytest.raises(InputError, match=r"b\.tif: \S*Targets has no image of the same name"):
        read_manifest(tmp_path, ["input", "target"])
    lists = read_manifest(tmp_path, ["input", "target"], matched=False)
    assert [sum(bool(row.get(column)) for row in lists) for column in ("input", "target")] == [3, 2]
    assert len({row.where for row in lists}) == 5
    with pytest.raises(InputError, match="not one folder each"):
        read_manifest(tmp_path / "input", ["input", "target"])
    touch(tmp_path, "input/b.png")
    with pytest.raises(InputError, match="differ only in suffix"):
        read_manifest(tmp_path / "input", ["image"])


def test_a_folder_lists_arrays_and_zarr_but_no_trust_maps(tmp_path):
    touch(tmp_path, "a.nii.gz", "b.ome.zarr/.zgroup", "c.trust.png", "d.mat", "e/f.tif")
    assert [item.name for item in list_inputs(tmp_path, skip="")] == ["a", "b", "d"]
    touch(tmp_path, "a.x2.ome.tif", "a.x8.png")
    assert [item.name for item in list_inputs(tmp_path, skip=[".x2", ".x8"])] == ["a", "b", "d"]
    assert [item.name for item in list_inputs(tmp_path / "b.ome.zarr")] == ["b"]


@pytest.mark.parametrize(
    ("numbers", "ambiguous"),
    [
        (["1200", "1210.0", "15000"], False),
        (["1,200", "1,210.0", "15,000"], False),
        (["1.200", "1.210,0", "15.000"], False),
        (["1\xa0200", "1 210,0", "15'000"], False),
        (["1.200", "1.210", "15.000"], True),
        (["1,200", "1,210", "15,000"], True),
    ],
)
def test_landmarks_with_thousands_separators(tmp_path, numbers, ambiguous):
    a, b, c = numbers
    lines = ["Fixed X;Fixed Y;Moving X;Moving Y", f"{a};0;{b};0", f"{a};{c};{b};{c}", "0;0;10;0"]
    (tmp_path / "points.csv").write_text("\n".join(lines), encoding="utf-8")
    slide = ArraySlide(np.broadcast_to(np.uint8(0), (20000, 20000)))
    if ambiguous:
        with pytest.raises(InputError, match=r"line 2: fixed_x .* two ways"):
            read_landmarks(tmp_path / "points.csv", slide, slide)
    else:
        matrix = read_landmarks(tmp_path / "points.csv", slide, slide)
        np.testing.assert_allclose(matrix[:2], [[1, 0, -10], [0, 1, 0]], atol=1e-6)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 30), max_size=60), st.integers(2, 4), st.integers(0, 99), st.randoms())
def test_splits_and_folds_never_part_a_patient_whatever_the_order_and_letter_case(patients, folds, seed, random):
    names = [random.choice("Pp") + str(patient) for patient in [0, 1, 2, 3, *patients]]
    rows = [Row({"input": f"{n}.tif", "group": name}, f"m, line {n}", None) for n, name in enumerate(names)]
    found = []
    for order in (rows, random.sample(rows, len(rows))):
        both = zip(order, assign_splits(order, seed=seed), assign_folds(order, folds, seed=seed), strict=True)
        found.append({(row.group.lower(), split, fold) for row, split, fold in both})
    assert found[0] == found[1]
    assert len(found[0]) == len({name.lower() for name in names})
    assert {split for _, split, _ in found[0]} == {"train", "val"}
    assert {fold for *_, fold in found[0]} == set(range(folds))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("note", ["Größe 5 µm", "5°C ±", "é", "€ “œuf”"])
def test_text_is_read_as_spreadsheets_encode_it(tmp_path, encoding, note):
    (tmp_path / "m.txt").write_bytes(f"input\tnote\r\na.tif\t{note}\r\n".encode(encoding))
    assert read_manifest(tmp_path / "m.txt", ["input"])[0].values == {"input": "a.tif", "note": note}


@pytest.mark.parametrize("name", ["mpp (µm)", "MPP [um/px]", "mpp_um", "Pixel size (μm)", "µm/px", "microns per pixel"])
def test_a_pixel_size_column_may_state_its_unit(tmp_path, name):
    (tmp_path / "m.csv").write_text(f"input,thickness (µm),{name},Target mpp (µm)\na.tif,4,0.5,0.25\n")
    (row,) = read_manifest(tmp_path / "m.csv", ["input"])
    assert (row.mpp, row.size_in_cell("target"), row.get("thickness (µm)")) == (0.5, 0.25, "4")


def test_a_sheet_may_have_a_bar_in_its_name(tmp_path):
    book = workbook(["input"], ["a.tif"])
    book.active.title = "a|b"
    book.save(tmp_path / "m.xlsx")
    assert [item.name for item in list_inputs(f"{tmp_path}/m.xlsx::sheet=a|b")] == ["a"]


@pytest.mark.parametrize(
    ("stated", "used"),
    [([0.5, None], [None, 0.25]), ([0.5, 1.0], [None, None]), ([0.5, 0.499], [0.25, 0.25]), ([0.5], [0.25])],
)
def test_a_pixel_size_for_all_rows_overrides_only_files_that_agree(tmp_path, stated, used):
    for number, size in enumerate([*stated, 2.0]):
        save_scan(tmp_path / f"{number}.ome.tif", np.zeros((2, 4, 4), np.uint8), size)
    lines = [f"{number}.ome.tif," for number in range(len(stated))]
    (tmp_path / "m.csv").write_text("\n".join(["input,mpp", *lines, f"{len(stated)}.ome.tif,0.3"]))
    assert [row.mpp_or(0.25) for row in read_manifest(tmp_path / "m.csv", ["input"])] == [*used, 0.3]
