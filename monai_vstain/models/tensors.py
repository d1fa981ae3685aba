"""Files of tensors and plain values, which cannot run code."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from monai_vstain.utils import InputError, write_atomically


def load_tensors(path: Path) -> Any:
    """Load a file of tensors and plain values onto the CPU."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(f"{path}: is missing; copy the run's whole folder, or train again.") from None
    except PermissionError:
        raise
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is truncated, damaged or holds more than tensors; copy it again.") from error


def save_tensors(path: Path, content: Any) -> None:
    """``torch.save``, atomically. Going through memory turns a full disk into an ``OSError`` that names the file."""
    data = io.BytesIO()
    torch.save(content, data)
    write_atomically(path, data.getbuffer())
