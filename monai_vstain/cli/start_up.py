"""Starting and ending quickly, in a process that is ours."""

from __future__ import annotations

import atexit
import gc
import sys
from types import SimpleNamespace
from typing import Any

_UNUSED_BY_INFERENCE = (
    *("h5py", "huggingface_hub", "itk", "matplotlib", "nibabel", "onnx", "onnxruntime", "openslide", "pandas"),
    *("bs4", "pydicom", "requests", "scipy.optimize", "scipy.signal", "skimage", "sklearn", "tensorboard", "zarr"),
)


def collect_garbage_less() -> None:
    """Python's collector would walk the libraries' million objects again and again while they load, and at the exit."""
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)


def import_monai_for_inference() -> None:
    """Import MONAI as if its optional packages were absent, since loading those takes longer than torch does.

    That turns off only MONAI's own readers, plots and the like. Other code can import the packages afterwards.
    """
    stand_ins: dict[str, Any] = dict.fromkeys(_UNUSED_BY_INFERENCE)  # None makes an import fail.
    # Ignite only tests the optimisers that it saves against this class, whose module loads all of torch's compiler.
    stand_ins["torch.distributed.optim"] = SimpleNamespace(ZeroRedundancyOptimizer=type("Unused", (), {}))
    hidden = {name: stand_in for name, stand_in in stand_ins.items() if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        from monai.bundle import ComponentLocator
    finally:
        for name in hidden:
            del sys.modules[name]
    # To know short names, MONAI loads every export of each module that starts like this. Ours are given in full.
    ComponentLocator.MOD_START = "monai."
