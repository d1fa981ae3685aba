import csv
import json
import os

import pytest

from monai_vstain.utils import all_or_nothing, describe, digest_files, write_atomically, write_csv, write_json
from tests.helpers import disk_full_at


def test_a_full_disk_leaves_every_earlier_file_whole(tmp_path):
    def write_both():
        with all_or_nothing():
            write_atomically(tmp_path / "a", "new")
            write_atomically(tmp_path / "b", bytes(10**6))

    write_atomically(tmp_path / "a", "old")
    with pytest.raises(OSError, match="too large") as error, disk_full_at(10**5):
        write_both()
    assert describe(error.value).startswith(f"{tmp_path / 'b'}: File too large; free some space")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=id": "=1+1", "x": -1.5}, {"=id": " @cmd", "x": float("nan")}])
    with (tmp_path / "a.csv").open() as file:
        assert list(csv.reader(file)) == [["'=id", "x"], ["'=1+1", "-1.5"], ["' @cmd", ""]]


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "a.json", {"a": [float("nan"), float("inf"), 1.0]})
    assert json.loads((tmp_path / "a.json").read_text()) == {"a": [None, None, 1.0]}


@pytest.mark.parametrize("size", [3 << 20, 200 << 20])
def test_any_edit_changes_a_strict_digest(tmp_path, size):
    path = tmp_path / "a"
    path.touch()
    os.truncate(path, size)
    os.utime(path, (0, 0))
    before = digest_files([path], strict=True)
    with path.open("r+b") as file:
        file.seek(2 << 20)
        file.write(b"x")
    assert digest_files([path], strict=True) != before
