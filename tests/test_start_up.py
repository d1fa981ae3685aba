import importlib
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import monai_vstain
from tests.helpers import save_stain
from tests.registration.sections import save_pair, section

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


def run_as_process(*arguments):
    return f"from monai_vstain.cli import main\nsys.argv[1:] = {list(map(str, arguments))!r}\nmain()\n"


def test_commands_without_a_network_load_neither_torch_nor_monai(tmp_path):
    save_pair(tmp_path, "a", section())
    scan, stain = tmp_path / "a.ome.tif", tmp_path / "a.png"
    (tmp_path / "pairs.csv").write_text("input,target,transform\na.ome.tif,a.png,register/transform.json\n")
    commands = ("qc", stain), ("register", scan, stain), ("pair", "--manifest", tmp_path / "pairs.csv")
    code = "".join(run_as_process(*command, "--output_dir", tmp_path / command[0]) for command in commands)
    assert not loaded_by(run_as_process("info", scan) + code) & {"torch", "monai", "itk"}
    assert (tmp_path / "pair/manifest.csv").is_file()


def test_inference_spares_monais_optional_packages_and_leaves_them_importable(tmp_path):
    save_stain(tmp_path / "a.png", section())
    code = run_as_process("infer", "nuclei", "--input", tmp_path / "a.png", "--mpp", 0.5, "--output_dir", tmp_path)
    loaded = loaded_by(code + "import h5py")
    assert not loaded & {"itk", "zarr", "sklearn", "torch.distributed.optim", "monai_vstain.engines.trainer"}
    assert "h5py" in loaded
    assert (tmp_path / "a.nuclei.geojson").is_file()
