"""Every call in a docstring runs, with the module's own names, ``np`` and ``torch``."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.metrics import Metric
from monai.transforms import Transform
from torch.nn import Module

NOT_BUILT_BY_HAND = ("Enlarger", "ForeignEnlarger", "ForeignGenerator", "TappedGenerator", "Traceable")
NEED_WEIGHTS = ("InceptionFeatures", "ResNet18Features", "VGG19Features")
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


@pytest.mark.parametrize("folder", ["losses", "metrics", "networks", "transforms"])
def test_each_of_our_monai_components_has_a_call(folder):
    module = importlib.import_module(f"monai_vstain.{folder}")
    parts = {name: getattr(module, name) for name in module.__all__ if name not in NOT_BUILT_BY_HAND + NEED_WEIGHTS}
    kinds = [
        part for part in parts.values() if isinstance(part, type) and issubclass(part, (Module, Metric, Transform))
    ]
    assert kinds
    assert [kind.__name__ for kind in kinds if ">>> " not in kind.__doc__] == []
