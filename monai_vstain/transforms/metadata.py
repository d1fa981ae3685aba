"""Handing a ``MetaTensor``'s metadata through an array transform."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from monai.data import MetaTensor, to_affine_nd
from monai.transforms.utils import scale_affine

_Call = TypeVar("_Call", bound=Callable[..., Any])


def keeps_metadata(call: _Call) -> _Call:
    """Decorates ``__call__``: a ``MetaTensor`` gives one with its metadata, whose affine follows a change of size."""

    @functools.wraps(call)
    def wrapped(self: Any, image: Any) -> Any:
        if not isinstance(image, MetaTensor):
            return call(self, image)
        result = MetaTensor(torch.as_tensor(call(self, image.as_tensor()))).copy_meta_from(image)
        if result.shape[-2:] != image.shape[-2:]:
            scaling = to_affine_nd(image.affine.shape[-1] - 1, scale_affine(image.shape[-2:], result.shape[-2:]))
            result.affine = image.affine @ torch.as_tensor(scaling).to(image.affine)
        return result

    return cast(_Call, wrapped)
