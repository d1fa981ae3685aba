import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu_check.py"


def check(folder, *options):
    command = [sys.executable, SCRIPT, "--output_dir", folder, *options]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.stdout == (folder / "table.md").read_text(), done.stderr
    return done


def test_without_a_gpu_every_check_runs_small_and_says_so(tmp_path):
    done = check(tmp_path, "--minutes", "30")
    assert done.stdout.startswith("No GPU was found")
    assert "\n0 of 34 checks failed." in done.stdout
    assert done.returncode == 0


def test_it_goes_on_after_a_failure(tmp_path):
    done = check(tmp_path, "--minutes", "0", "--bundles", "registain", "--presets", "compact")
    assert done.stdout.count("out of time") == 5
    assert done.returncode == 1
