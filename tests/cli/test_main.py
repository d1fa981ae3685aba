import json
import subprocess
import sys

import monai.bundle
import openslide
import pytest
import torch

from monai_vstain import load_model
from tests.helpers import fails, vstain


def test_importing_and_help_load_no_heavy_library():
    code = (
        "import sys, monai_vstain.cli\n"
        "try: monai_vstain.cli.main(['--help'])\n"
        "except SystemExit: print({'torch', 'monai', 'numpy', 'scipy'} & set(sys.modules))\n"
        "import monai_vstain.slides\n"
        "print({'itk', 'openslide', 'monai'} & set(sys.modules))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert said.splitlines()[-2:] == ["set()", "set()"]


def test_a_failure_is_one_line_on_standard_error(run_folder, tmp_path):
    command = [sys.executable, "-m", "monai_vstain.cli", "infer", run_folder, "--input", "absent.tif"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "absent.tif: no such file; check the path.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train registain --max_step 3", "--max_step: is not an option here; did you mean --max_steps?"),
        ("train nuclei --manifest m --preset transunet", "--preset transunet: must be compact or paper."),
        ("train registain --max_minutes nan", "--max_minutes nan: must be a positive number."),
        ("train registian", "registian: is not a bundle"),
        ("infer nowhere --input a.tif", "nowhere: no such folder"),
        ("infer nuclei --output_dir setup.cfg/out", "must be a folder, not a file"),
        ("infer", "required: MODEL"),
    ],
)
def test_mistakes_on_the_command_line(arguments, message):
    assert message in fails(*arguments.split())


def test_info(pairs, capsys):
    vstain("info", pairs.parent / "af0.ome.tif", "--json")
    facts = json.loads(capsys.readouterr().out)
    expected = {"width": 192, "height": 96, "channel_names": ["DAPI", "TRITC"], "dtype": "uint16", "mpp": [0.5, 0.5]}
    assert {name: facts[name] for name in expected} == expected
    vstain("info", pairs.parent / "he0.png")
    assert "unknown" in capsys.readouterr().out


def test_a_bundle_copies_out_once(tmp_path):
    vstain("bundle", "registain", "--output_dir", tmp_path)
    assert (tmp_path / "registain/configs/train.yaml").is_file()
    assert "--overwrite" in fails("bundle", "registain", "--output_dir", tmp_path)


def test_the_demo_works_offline_scores_an_unseen_part_and_can_be_run_again(tmp_path, capsys):
    vstain("demo", "--output_dir", tmp_path, "--max_steps", 2)
    assert "SIMULATED" in capsys.readouterr().out
    assert "SIMULATED" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "metrics.json").read_text())["rows"] == "test"
    assert openslide.OpenSlide(tmp_path / "simulated.stained.ome.tif").dimensions == (512, 512)
    vstain("demo", "--output_dir", tmp_path, "--max_steps", 2)
    assert "Already trained" in capsys.readouterr().out


def test_the_free_weights_copy_out_as_a_bundle_of_their_own(tmp_path):
    vstain("bundle", "msr_free", "--output_dir", tmp_path)
    assert load_model(tmp_path / "msr_free").id == load_model("msr_free").id
    assert "BY-NC" not in (tmp_path / "msr_free/LICENSE").read_text()
    assert isinstance(monai.bundle.load("msr_free", bundle_dir=tmp_path, workflow_type="inference"), torch.nn.Module)
