"""Every call in a docstring runs, with the module's own names, ``np`` and ``torch``."""

import doctest
import importlib
import re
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


def test_each_component_that_the_manual_names_has_a_call():
    ours = (ROOT / "docs/components.md").read_text(encoding="utf-8").partition("## Where we do not use")[0]
    named = set(re.findall(r"`(\w+)`", ours))
    folders = [
        importlib.import_module(f"monai_vstain.{stub.parent.name}") for stub in ROOT.glob("monai_vstain/*/*.pyi")
    ]
    docs = {name: getattr(folder, name).__doc__ for folder in folders for name in named & set(folder.__all__)}
    assert len(docs) > 40
    assert [name for name, text in docs.items() if ">>> " not in text] == []
