"""A trained model as ONNX and TorchScript files that run without this package."""

from __future__ import annotations

import io
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from monai_vstain import __version__
from monai_vstain.models import TrainedModel, load_model
from monai_vstain.models.graph import Graph
from monai_vstain.networks.tracing import trace, tracing
from monai_vstain.utils import InputError, Result, stored_value, write_atomically, write_json

FORMAT_VERSION = 1
EXPORT_FILES = ("model.onnx", "model.ts", "export.json")
_OPSET = 17
_TOLERANCE = 1e-3


def import_onnx() -> tuple[Any, Any]:
    """The modules ``onnx`` and ``onnxruntime``. The latter is kept from sending its maker usage data."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnx
        import onnxruntime
    except ModuleNotFoundError:
        raise InputError("export: needs an extra; run pip install '.[export]' in the checkout.") from None
    return onnx, onnxruntime


def _free_axes(graph: Graph, inputs: Sequence[torch.Tensor]) -> dict[str, dict[int, str]]:
    axes = {name: {0: "batch"} for name in (*graph.inputs, "pred")}
    axes["image"] |= {2: "rows", 3: "columns"}
    if graph.network(*inputs).ndim == 4:
        axes["pred"] |= {2: "pred_rows", 3: "pred_columns"}
    return axes


def _to_onnx(graph: Graph, about: str) -> bytes:
    onnx, file, inputs = import_onnx()[0], io.BytesIO(), graph.example(2, 37, 45)
    with tracing(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The exporter that traces takes a second, and needs no proof that a padded size divides by the stride.
        torch.onnx.export(
            graph.network,
            inputs,
            file,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            output_names=["pred"],
            dynamic_axes=_free_axes(graph, inputs),
            opset_version=_OPSET,
            dynamo=False,
        )
    stored = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(stored, {"export.json": about})
    return stored.SerializeToString()


def _to_torchscript(graph: Graph, about: str) -> bytes:
    file = io.BytesIO()
    torch.jit.save(trace(graph.network, graph.example(2, 37, 45)), file, {"export.json": about})
    clean = io.BytesIO()
    with zipfile.ZipFile(file) as whole, zipfile.ZipFile(clean, "w") as archive:
        for entry in whole.infolist():
            if not entry.filename.endswith(".debug_pkl"):  # These hold the call stack, with this machine's paths.
                archive.writestr(zipfile.ZipInfo(entry.filename), whole.read(entry))
    return clean.getvalue()


def _onnx_runner(stored: bytes, names: Sequence[str]) -> Callable[..., torch.Tensor]:
    runtime = import_onnx()[1]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(stored, options, providers=["CPUExecutionProvider"])
    return lambda *inputs: torch.from_numpy(
        session.run(None, {name: values.numpy() for name, values in zip(names, inputs, strict=True)})[0]
    )


@torch.no_grad()
def _largest_error(graph: Graph, exported: Callable[..., torch.Tensor], path: Path) -> float:
    """Against the network itself, at other sizes than the traced one. A file that differs is refused."""
    errors = []
    for size in ((1, 96, 96), (3, 29, 110)):
        inputs = graph.example(*size)
        wanted, found = graph.network(*inputs), exported(*inputs)
        same_shape = found.shape == wanted.shape
        errors.append(((found - wanted).abs() / wanted.abs().clamp(min=1)).max().item() if same_shape else torch.inf)
    if not all(error <= _TOLERANCE for error in errors):
        raise InputError(
            f"{path}: would not give what the model does; check that its weights are finite, and upgrade torch and "
            "onnxruntime."
        )
    return max(errors)


def _write(model: TrainedModel, graph: Graph, folder: Path) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "software": f"monai-vstain {__version__}",
        "model": model.id,
        "bundle": model.facts.bundle,
        "preset": model.facts.preset,
        "license": model.facts.license,
        "intended_use": "Research only; not a medical device.",
        "mpp": model.facts.mpp,
        "inputs": graph.inputs,
        "outputs": {"pred": graph.output},
        **graph.about,
    }
    text = json.dumps(about)
    onnx, script = _to_onnx(graph, text), _to_torchscript(graph, text)
    onnx_path, script_path, about_path = (folder / name for name in EXPORT_FILES)
    errors = {
        onnx_path.name: _largest_error(graph, _onnx_runner(onnx, list(graph.inputs)), onnx_path),
        script_path.name: _largest_error(graph, torch.jit.load(io.BytesIO(script)), script_path),
    }
    write_atomically(onnx_path, onnx)
    write_atomically(script_path, script)
    write_json(about_path, about | {"largest_error": errors})


def _result(model: TrainedModel, graph: Graph, folder: Path, overwrite: bool) -> Result:
    return Result(
        (folder / name for name in EXPORT_FILES),
        [model.id, graph.about.get("enlargement")],
        overwrite,
        stored=lambda: [stored_value(folder / "export.json", key) for key in ("model", "enlargement")],
    )


def export_model(
    model: TrainedModel | Path | str, output_dir: Path | str, scale: int | None = None, overwrite: bool = False
) -> list[Path]:
    """Write ``model.onnx``, ``model.ts`` and ``export.json``, which describes them, once both match the model.

    Args:
        model: a loaded model, a run's folder, or the name of a bundle that ships weights.
        output_dir: where they go. The models that a classifier carries go in folders of their own inside it.
        scale: of a model that enlarges; by default the largest that it learned.
        overwrite: replace earlier files.

    Returns:
        The folders that were written; none if all were there already.
    """
    import_onnx()
    loaded = model if isinstance(model, TrainedModel) else load_model(model, "cpu")
    if scale is not None and loaded.facts.bundle != "msr":
        raise InputError(f"--scale {scale}: applies to msr models, and this is a {loaded.facts.bundle} one; drop it.")
    main = loaded.export_graph(scale)
    jobs = [(part, part.export_graph(), Path(output_dir) / name) for name, part in main.carried.items()]
    jobs.append((loaded, main, Path(output_dir)))
    with torch.random.fork_rng(devices=[]), ExitStack() as results:
        jobs = [job for job in jobs if not results.enter_context(_result(*job, overwrite)).finished]
        torch.default_generator.manual_seed(0)
        for job in jobs:
            _write(*job)
    return [folder for _, _, folder in jobs]
