"""Starting and ending quickly, in a process that is ours."""

from __future__ import annotations

import atexit
import gc
import importlib
import sys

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
    hidden = [name for name in _UNUSED_BY_INFERENCE if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail.
    try:
        importlib.import_module("monai.bundle")
    finally:
        for name in hidden:
            del sys.modules[name]
