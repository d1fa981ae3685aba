"""A trained tissue classifier, for arrays, regions and whole slides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from monai_vstain.data import Classes, Row, Tile, lay_tiles
from monai_vstain.data.regions import within_regions
from monai_vstain.data.tiles import file_box, tiles_in_regions
from monai_vstain.models.base import Channels, TrainedModel, as_slide
from monai_vstain.models.class_files import ClassFiles, write_class_files
from monai_vstain.models.facts import Facts
from monai_vstain.models.graph import Graph, plain_copy
from monai_vstain.models.input_check import UNCHECKED, check_input
from monai_vstain.models.loading import make_model
from monai_vstain.models.outputs import require_inside
from monai_vstain.models.stained import StainedSlide
from monai_vstain.models.tile_chain import ChainSettings, Specimen, TileChain, as_batch
from monai_vstain.slides import Slide, Source, paths_of
from monai_vstain.transforms import ScaleChannels
from monai_vstain.utils import InputError, Result, digest_files, digest_values, progress_bar
from monai_vstain.utils.choices import require_files

Array = np.ndarray | torch.Tensor


@dataclass(kw_only=True)
class StepffFacts(Facts, bundle="stepff"):
    """Of a model that classifies tissue. ``helpers`` holds the facts of the models that it carries."""

    classes: list[str]
    chain: dict[str, Any]
    helpers: dict[str, dict[str, Any]]

    def __post_init__(self) -> None:
        ChainSettings(**self.chain)
        if len(self.classes) != self.network["arguments"]["classes"]:
            raise ValueError("its classes do not fit its network")
        for name in self.helpers:
            self.helper(name)

    def helper(self, name: str) -> Facts:
        return Facts.from_json(self.helpers[name])

    def channel_definitions(self) -> dict[str, list[str]]:
        sources = self.network["arguments"]["arms"]["full"]["sources"]
        return {
            "image": [f"{source} {n}" for source, count in sources.items() for n in range(count)],
            "pred": [f"class {n}" for n in range(len(self.classes))],
        }


class StepffModel(TrainedModel, bundle="stepff"):
    """Classifies tissue tile by tile, staining it and measuring its nuclei on the way. See :func:`load_model`.

    Every method takes the label-free image, or the H&E for a model that was trained on that alone. ``image`` is the
    H&E of the same area, for a model of both that has no stainer. ``mpp`` is the input's pixel size in µm where its
    file has none or a wrong one, and ``channels`` picks and orders its channels.
    """

    facts: StepffFacts
    network: Any

    @property
    def classes(self) -> Classes:
        return Classes(self.facts.classes)

    @cached_property
    def chain(self) -> TileChain:
        """Makes the network's inputs. Its ``stainer`` and ``counter`` are the models that this one carries."""
        helpers = {
            name: make_model(self.facts.helper(name), self.network.helpers[name], self.inferer)
            for name in self.facts.helpers
        }
        return TileChain(ChainSettings(**self.facts.chain), self.facts.mpp, **helpers, inferer=self.inferer)

    @torch.inference_mode()
    def probabilities(self, records: np.ndarray, arm: str = "full", fold: int | None = None) -> np.ndarray:
        """(tiles, classes) for a batch of the chain's records, from one fold's network or the mean of all."""
        frozen: Any = self.frozen
        chances = frozen.probabilities(as_batch(records, next(frozen.parameters()).device), arm, fold).cpu().numpy()
        if not np.isfinite(chances).all():
            raise InputError("the classifier gives no finite output; check its weights and the images' values.")
        return chances.astype(float)

    def _classify(self, specimen: Specimen, tiles: Sequence[Tile], progress: bool = False) -> list[dict[str, Any]]:
        names, lines = [*(f"p_{name}" for name in self.classes), *self.chain.settings.features], []
        remaining = iter(tiles)
        with progress_bar(
            progress and bool(tiles), total=len(tiles), desc=specimen.stored.name[-40:], unit="tile"
        ) as bar:
            for records in self.chain.records(specimen, tiles):
                for chances, features in zip(self.probabilities(records), records["features"], strict=True):
                    tile, values = next(remaining), np.r_[chances, features].round(6).tolist()
                    about = {"tissue": round(tile.tissue, 3), "label": self.classes[chances.argmax()]}
                    lines.append(file_box(tile.cell, specimen.step) | about | dict(zip(names, values, strict=True)))
                bar.update(len(records))
        return lines

    def _mean(self, lines: Sequence[dict[str, Any]]) -> np.ndarray:
        chances = [[line[f"p_{name}"] for name in self.classes] for line in lines]
        return np.mean(chances, axis=0) if lines else np.full(len(self.classes), math.nan)

    def _needed(self, image: Any) -> Any:
        return image if len(self.chain.columns) > 1 else None

    def export_graph(self, scale: int | None = None) -> Graph:
        network, settings = plain_copy(self.network), self.chain.settings
        first = network.member(network.arms[0], 0)
        network.members = network.members[
            : network.folds
        ]  # The ablations and the carried models stay out of the files.
        network.helpers = nn.ModuleDict()
        image = {
            "channels": [f"{source} {n}" for source, count in first.sources.items() for n in range(count)],
            "scaling": "label_free channels as the scanner stored them; any others are RGB from 0 to 1",
        }
        inputs: dict[str, dict[str, Any]] = {"image": image | ({"flat_field": True} if settings.flat_field else {})}
        if len(first.feature_mean):
            inputs["features"] = {"names": list(settings.features), "scaling": "as measured; NaN where missing"}
        output = {"classes": list(self.classes), "meaning": "probabilities"}
        sizes = {"field_size": settings.field_size, "side": settings.side}
        carried = {name: part for name in self.facts.helpers if (part := getattr(self.chain, name))}
        return Graph(network, inputs, output, network.example_inputs, sizes, carried)

    def predict(
        self, array: Array, mpp: float | None = None, channels: Channels = None, image: Array | None = None
    ) -> np.ndarray:
        """From (channels, rows, columns) to the probability of each of ``classes``: the mean over its tiles.

        Where no tile has enough tissue, all are NaN.
        """
        second = None if self._needed(image) is None else as_slide(image)  # type: ignore[arg-type]
        with self.chain.open(as_slide(array), second, mpp, channels) as specimen:
            tiles = lay_tiles(specimen.mask, specimen.shape, self.chain.settings.field_size)
            return self._mean(self._classify(specimen, tiles))

    def predict_region(
        self,
        slide: Source,
        location: Sequence[int],
        size: Sequence[int],
        mpp: float | None = None,
        channels: Channels = None,
        image: Source | None = None,
    ) -> np.ndarray:
        """As :meth:`predict`, for ``size`` (rows, columns) from ``location`` (row, column) in full-size pixels.

        A region smaller than the model's field is seen with its surroundings.
        """

        def prepare() -> Specimen:
            with self.chain.open(slide, self._needed(image), mpp, channels) as opened:
                return opened  # A closed slide opens again when it is read.

        specimen = prepare() if self._needed(image) is not None else self._remembered(slide, mpp, channels, prepare)
        require_inside(specimen.stored, location, size)
        box = np.rint(np.cumsum([location, size], axis=0) / specimen.step).astype(int).ravel().tolist()
        tiles = lay_tiles(specimen.mask, specimen.shape, self.chain.settings.field_size, tuple(box))
        return self._mean(self._classify(specimen, tiles))

    def predict_slide(
        self,
        slide: Source,
        output: Path | str,
        mpp: float | None = None,
        channels: Channels = None,
        image: Source | None = None,
        regions: Path | str | None = None,
        overwrite: bool = False,
        progress: bool = False,
        scale: ScaleChannels | None = None,
        trust: bool = True,
    ) -> Path:
        """Classify a whole slide's tiles, and return the path of their GeoJSON.

        Results made earlier from the same input, model and options are kept.

        Args:
            slide: a path or an open slide.
            output: ``NAME.classes.geojson``. The table, the map and the summary go beside it.
            regions: QuPath GeoJSON that includes or excludes parts of the slide.
            overwrite: replace earlier results.
            progress: show a bar.
            scale: for a model that scales by slide, the scaling in place of this image's own.
            trust: check that the input fits. A failure is stated under ``review`` in the summary, and on the map.
        """
        files, image = ClassFiles.beside(Path(output)), self._needed(image)
        if files.tiles.suffix != ".geojson":
            raise InputError(f"{output}: must end in .geojson.")
        inputs = [source for source in (slide, image, regions) if source is not None]
        named = [
            path for source in inputs for path in (source.files if isinstance(source, Slide) else paths_of(source))
        ]
        require_files(named)
        digests, pooled = [_digest(source) for source in inputs], scale and [scale.mean.tolist(), scale.std.tolist()]
        fingerprint = digest_values(digests, self.id, mpp, channels, pooled, trust) if all(digests) else None
        with Result(files, fingerprint, overwrite, named) as result, ExitStack() as stack:
            if result.finished:
                return files.tiles
            specimen = stack.enter_context(self.chain.open(slide, image, mpp, channels, scale))
            row = Row({"regions": str(regions or "")}, specimen.stored.name, Path())
            grid = specimen.mask, specimen.shape, self.chain.settings.field_size, specimen.step
            lines = self._classify(specimen, tiles_in_regions(row, *grid, by_class=False), progress)
            fit = self._fit(specimen, regions, progress) if trust and lines else UNCHECKED
            caveat = "Its stain cannot be trusted:" if self.chain.stainer else "It does not fit the model."
            review = self.chain.generated(specimen) + [f"{caveat} {fit['input_reason']}"] * (fit["input_fits"] is False)
            about = {"review": review, **fit, "origin": specimen.stored.origin, "fingerprint": fingerprint}
            write_class_files(files, specimen.stored, lines, self._summary(lines) | about)
        return files.tiles

    @property
    def input_channels(self) -> int:
        return len(self.chain.settings.channel_names) if self.chain.columns[0] == "input" else 3

    def _fit(self, specimen: Specimen, regions: Path | str | None, progress: bool) -> dict[str, Any]:
        """Whether the input fits. A stainer's quality is no matter here, as the classifier was scored through it."""
        specimen = specimen._replace(mask=within_regions(specimen.mask, regions, specimen.stored, specimen.shape))
        if (stainer := self.chain.stainer) and stainer.calibration:
            whole = cast(StainedSlide, specimen.views["virtual"])
            part = stainer.stain(whole.source, specimen.mask, whole.scale)
            mapped = stainer.trust_of(part, specimen.stored.shape, progress)
            return {"input_fits": mapped.input_fits, "input_reason": mapped.input_reason}
        fixed = (self.facts.input_fit or {}).get("scale")
        return check_input(self.input_fit, specimen.as_input(fixed and ScaleChannels(*fixed)), bool(specimen.scale))

    def _summary(self, lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
        mean, labels = self._mean(lines), [line["label"] for line in lines]
        return {
            "model": self.id,
            "license": self.facts.license,
            "classes": list(self.classes),
            "tiles": len(lines),
            "label": self.classes[mean.argmax()] if lines else "",
            "probabilities": mean.round(6).tolist(),
            "counts": [labels.count(name) for name in self.classes],
        }


def _digest(source: Source) -> str | None:
    """None for a slide that lives in memory."""
    if isinstance(source, Slide):
        return digest_values(source.digest(), source.mpp) if source.files else None
    return digest_files(paths_of(source), strict=True)
