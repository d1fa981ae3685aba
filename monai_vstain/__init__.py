"""Virtual histology for MONAI. Importing this package loads no heavy library."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_vstain.models import load_model

__version__ = "0.1.0"
__all__ = ["__version__", "load_model"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``monai_vstain.losses`` works in a config after ``$import monai_vstain``."""
    if name == "load_model":
        return importlib.import_module(f"{__name__}.models").load_model
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
