import subprocess
import sys


def test_a_program_ends_though_its_loader_is_still_open():
    code = "from monai_vstain.data import StepLoader as L; loader = L(range(99), 2, 1); print(next(iter(loader)))"
    assert "[0, 1]" in subprocess.check_output([sys.executable, "-c", code], text=True, timeout=100)
