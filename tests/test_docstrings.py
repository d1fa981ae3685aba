"""Every call in a docstring runs, with the module's own names, ``np`` and ``torch``."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[1]
FILES = [file for file in sorted((ROOT / "monai_vstain").rglob("*.py")) if ">>> " in file.read_text(encoding="utf-8")]


@pytest.mark.parametrize("name", [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES])
def test_the_calls_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    module = importlib.import_module(name.removesuffix(".__init__"))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        failed, tried = doctest.testmod(module, extraglobs={"np": np, "torch": torch}, optionflags=flags)
    assert tried
    assert not failed
