import json

from monai_vstain.reports import write_comparison
from monai_vstain.utils import write_json


def test_a_note_names_its_model_unless_all_share_it(tmp_path):
    field = {"id": "f", "x": 0, "y": 0, "width": 8, "height": 8, "group": "p", "set_apart": "", "scores": {"psnr": 20}}
    for name, notes in (("a", ["Simulated."]), ("b", ["Simulated.", "Chosen on these rows."])):
        write_json(tmp_path / name / "metrics.json", {"fingerprint": name, "notes": notes, "per_field": [field]})
    write_comparison(tmp_path, ["a", "b"])
    assert json.loads((tmp_path / "metrics.json").read_text())["notes"] == ["Simulated.", "b: Chosen on these rows."]
