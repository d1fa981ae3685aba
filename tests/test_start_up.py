import importlib
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import monai_vstain

FOLDERS = sorted(f"monai_vstain.{stub.parent.name}" for stub in Path(monai_vstain.__file__).parent.glob("*/*.pyi"))


def loaded_by(code):
    """The modules that a new process holds after running ``code``."""
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_export_is_found_as_a_config_finds_its_target(folder):
    package = importlib.import_module(folder)
    for name in package.__all__:
        assert pydoc.locate(f"{folder}.{name}") is getattr(package, name)


def test_importing_the_folders_loads_no_library():
    assert not loaded_by(f"import {', '.join(FOLDERS)}") & {"numpy", "torch", "monai"}
