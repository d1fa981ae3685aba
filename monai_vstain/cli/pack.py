"""``vstain pack``: a model for a colleague."""

from __future__ import annotations

from typing import Any

from monai_vstain.bundle import pack_model


def pack(model: str, **options: Any) -> None:
    print(f"Packed the model in {pack_model(model, **options)}")
