from monai_vstain.data import PairedTrainingSet
from tests.helpers import save_stain, stain, write_pairs


def test_training_rows_that_do_not_line_up_are_named_before_training(tmp_path, caplog):
    manifest = write_pairs(tmp_path, ("train",) * 4 + ("val",), (192, 288))
    assert not PairedTrainingSet(manifest).notes
    save_stain(tmp_path / "he1.png", stain((192, 288), 77))
    save_stain(tmp_path / "he2.png", stain((192, 288), 2, 192).take(range(40, 232), axis=1, mode="wrap"))
    assert PairedTrainingSet(manifest).notes == ["2 of the 5 pairs for training and validation do not line up."]
    assert [record.args[1] for record in caplog.records] == ["f1", "f2"]
