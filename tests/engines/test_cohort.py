import pytest

from monai_vstain.data import list_inputs
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.utils import InputError, Result, stored_value, write_json
from tests.helpers import fails, save_scan, scan, vstain
from tests.registration.sections import read_table


class Reader:
    """Stands in for a model: an input's result is the number that its file holds."""

    def __init__(self, name="reader"):
        self.id, self.read = name, []

    def predict_slide(self, paths, output, overwrite, **_):
        text = paths[0].read_text()
        with Result([output], text, overwrite) as result:
            if text == "stop":
                raise KeyboardInterrupt
            if text == "bad":
                raise InputError(f"{paths[0].name}: is bad.")
            if not result.finished:
                self.read.append(paths[0].stem)
                write_json(output, {"fingerprint": text, "value": float(text)})


class Cohort(CohortRunner):
    def measures(self, item, output):
        return {"value": stored_value(output, "value")}


@pytest.fixture
def run(tmp_path):
    def run(day, model=None, out="out", files=(), **options):
        (folder := tmp_path / day / "slides").mkdir(parents=True, exist_ok=True)
        for name, text in dict(files).items():
            (folder / f"{name}.png").write_text(text)
        try:
            Cohort(model or Reader(), list_inputs(folder), tmp_path / out, ".json", "{}.csv", **options).run()
        except InputError as error:
            return str(error)

    return run


def table(folder):
    return [(row["name"], row["value"], row["failed"]) for row in read_table(folder / "slides.csv")]


def test_a_second_day_adds_to_the_table_and_displaces_nothing(run, tmp_path):
    assert run("day1", files={"=a": "-1.5", "b": "bad", "c": "3"}) == "b.png: is bad."
    first = [("'=a", "-1.5", ""), ("b", "", "b.png: is bad."), ("c", "3.0", "")]
    assert table(tmp_path / "out") == first
    refusal = run("day2", files={"c": "4", "d": "5"})
    assert "c.json: exists" in refusal
    assert table(tmp_path / "out") == [*first, ("c", "", refusal), ("d", "5.0", "")]
    (tmp_path / "out/d.json").unlink()
    assert run("day1", files={"b": "2"}) is None
    assert table(tmp_path / "out") == [first[0], ("b", "2.0", ""), first[2]]
    assert "is not this model's" in run("day3", Reader("other"), files={"e": "6"})
    assert not (tmp_path / "out/e.json").exists()


def test_the_last_shard_writes_the_table_of_one_process(run, tmp_path):
    model, files = Reader(), {"a": "1", "b": "bad", "c": "3", "d": "4", "e": "5"}
    run("day", out="whole", files=files)
    assert run("day", model, shard="2/3") is None
    with pytest.raises(KeyboardInterrupt):
        run("day", model, files={"d": "stop"}, shard="0/3")
    assert run("day", model, files=files, shard="1/3") == "b.png: is bad."
    assert not (tmp_path / "out/slides.csv").exists()
    assert run("day", model, shard="0/3") is None
    assert model.read == ["c", "a", "e", "d"]
    assert (tmp_path / "out/slides.csv").read_bytes() == (tmp_path / "whole/slides.csv").read_bytes()
    run("day", model, files={"b": "2"}, shard="1/3")
    assert table(tmp_path / "out")[1] == ("b", "2.0", "")


def test_the_command_takes_a_shard(run_folder, tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(2):
        save_scan(tmp_path / f"in/s{n}.ome.tif", scan((64, 64), n))
    command = "infer", run_folder, "--input", tmp_path / "in", "--output_dir", tmp_path / "out", "--shard"
    assert "I from 0" in fails(*command, "2/2")
    vstain(*command, "1/2")
    assert [path.name for path in tmp_path.glob("out/*.stained.*")] == ["s1.stained.ome.tif"]
    vstain(*command, "0/2")
    assert sorted(row["name"] for row in read_table(tmp_path / "out/in.stained.csv")) == ["s0", "s1"]
