"""The dictionary twins of the array transforms. Each takes ``keys``, then its twin's arguments."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from monai_vstain.transforms.augmentation import RandFlipTurn, RandScannerJitter
from monai_vstain.transforms.beer_lambert import BeerLambertStain
from monai_vstain.transforms.degradation import RandScanDegradation
from monai_vstain.transforms.instances import SplitNuclei
from monai_vstain.transforms.label_free import PrepareLabelFree
from monai_vstain.transforms.normalisation import NormaliseMacenko, NormaliseReinhard
from monai_vstain.transforms.scaling import ScaleChannels
from monai_vstain.transforms.stain_jitter import RandStainJitter


class _Twin(MapTransform):
    twin: ClassVar[type]

    def __init__(self, keys: KeysCollection, *args: Any, allow_missing_keys: bool = False, **kwargs: Any) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transform = self.twin(*args, **kwargs)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class _RandomTwin(Randomizable, _Twin):
    """Every key gets the same draw."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        changed, start = dict(data), self.R.get_state()
        self.transform.R = self.R
        for key in self.key_iterator(data):
            self.R.set_state(start)
            changed[key] = self.transform(data[key])
        return changed


class PrepareLabelFreed(_Twin):
    """Dictionary form of :class:`PrepareLabelFree`.

    >>> PrepareLabelFreed("image", low=[0], high=[4], invert=True)({"image": torch.ones(1, 1, 1)})["image"].flatten()
    tensor([0.7500, 0.7500, 0.7500])
    """

    twin = PrepareLabelFree


class ScaleChannelsd(_Twin):
    """Dictionary form of :class:`ScaleChannels`.

    >>> ScaleChannelsd("image", mean=[3], std=[2])({"image": torch.ones(1, 1, 1)})
    {'image': tensor([[[-1.]]])}
    """

    twin = ScaleChannels


class SplitNucleid(_Twin):
    """Dictionary form of :class:`SplitNuclei`.

    >>> int(SplitNucleid("pred")({"pred": np.pad(np.ones((1, 6, 6)), [(0, 0), (2, 2), (2, 2)])})["pred"].max())
    1
    """

    twin = SplitNuclei


class RandFlipTurnd(_RandomTwin):
    """Dictionary form of :class:`RandFlipTurn`.

    >>> image = torch.rand(3, 8, 8)
    >>> torch.equal(*RandFlipTurnd(["image", "label"])({"image": image, "label": image}).values())
    True
    """

    twin = RandFlipTurn


class RandScanDegradationd(_RandomTwin):
    """Dictionary form of :class:`RandScanDegradation`.

    >>> RandScanDegradationd("image", quality=(60, 80))({"image": torch.rand(3, 32, 32)})["image"].shape
    torch.Size([3, 16, 16])
    """

    twin = RandScanDegradation


class RandScannerJitterd(_RandomTwin):
    """Dictionary form of :class:`RandScannerJitter`.

    >>> RandScannerJitterd("image", blur_px=1.0, noise=0.1)({"image": torch.rand(2, 8, 8)})["image"].shape
    torch.Size([2, 8, 8])
    """

    twin = RandScannerJitter


class RandStainJitterd(_RandomTwin):
    """Dictionary form of :class:`RandStainJitter`.

    >>> RandStainJitterd("image", strength=0.5)({"image": torch.rand(3, 8, 8)})["image"].shape
    torch.Size([3, 8, 8])
    """

    twin = RandStainJitter


class RandSourceJitterd(_RandomTwin):
    """For a classifier's patches: :class:`RandStainJitter`, or other channel gains where ``stained`` is false.

    Args:
        keys: the images.
        stain: changes H&E; by default a :class:`RandStainJitter`.
        gain: of :class:`RandScannerJitter`, for a label-free image.

    Example:
        >>> RandSourceJitterd("image", gain=0)({"image": torch.ones(1, 1, 1), "stained": False})["image"]
        tensor([[[1.]]])
    """

    twin = RandScannerJitter

    def __init__(self, keys: KeysCollection, stain: RandStainJitter | None = None, gain: float = 0.1) -> None:
        super().__init__(keys, exposure=0.0, gain=gain)
        self._by_stained = {True: stain or RandStainJitter(), False: self.transform}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.transform = self._by_stained[bool(data.get("stained", True))]
        return super().__call__(data)


class BeerLambertStaind(_Twin):
    """Dictionary form of :class:`BeerLambertStain`.

    >>> scan = np.zeros((2, 64, 64), np.uint16)
    >>> scan[:, 8:24, 8:24] = 3000
    >>> BeerLambertStaind("image", nuclear=0)({"image": scan})["image"].shape[0]
    3
    """

    twin = BeerLambertStain


class NormaliseMacenkod(_Twin):
    """Dictionary form of :class:`NormaliseMacenko`.

    >>> from skimage.data import immunohistochemistry
    >>> image = immunohistochemistry().transpose(2, 0, 1)
    >>> len(NormaliseMacenkod("image", reference=image)({"image": image})["image"])
    3
    """

    twin = NormaliseMacenko


class NormaliseReinhardd(_Twin):
    """Dictionary form of :class:`NormaliseReinhard`.

    >>> from skimage.data import immunohistochemistry
    >>> image = immunohistochemistry().transpose(2, 0, 1)
    >>> len(NormaliseReinhardd("image", reference=image)({"image": image})["image"])
    3
    """

    twin = NormaliseReinhard
