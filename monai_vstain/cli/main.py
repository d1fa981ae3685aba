"""The ``vstain`` command's grammar. A command's module loads only when it runs."""

from __future__ import annotations

import argparse
import difflib
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from monai_vstain import __version__
from monai_vstain.cli.grammar import Commands, add_own
from monai_vstain.cli.pairing_grammar import add_pairing_commands
from monai_vstain.cli.start_up import collect_garbage_less, import_monai_for_inference
from monai_vstain.cli.viewer_grammar import add_viewer_commands
from monai_vstain.utils import InputError, exit_on_failure
from monai_vstain.utils.options import RECOLOURING, check_option, names, one_of, path, whole

_READING = ("mpp", "channels", "device", "dataset_dir", "output_dir", "overwrite")
_BUDGET = ("preset", "max_steps", "max_minutes", "seed")
_TRAINING = ("init", "group_by", "patch_size", "batch_size", "learning_rate", "num_workers")
_OF_BUNDLES = {
    "registain": (
        "target_kind",
        "targets",
        "normalise",
        "registration",
        "adversary",
        "stain",
        "counter",
        "license",
        "scaling",
    ),
    "ecut": ("nuclei", "nuclear", "method", "thresholds", "preprocess", "target_mpp", "scaling"),
    "nuclei": ("folds", "license"),
    "stepff": (
        *("stainer", "counter", "nuclei", "nuclei_channel", "arms", "readers", "folds", "field_size"),
        *("pretrained", "weights_file", "scaling", "cache_dir", "normalise", "license"),
    ),
    "msr": ("degradation", "perceptual", "weights_file", "adversary", "license"),
}
_MODEL = "a training run's folder or its zip, or a model that ships: nuclei, msr, msr_free or beer_lambert"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}; see '{self.prog} --help'.")


def _point(value: str) -> tuple[int, ...]:
    point = tuple(whole(0)(part) for part in names(value))
    if len(point) != 2:
        raise ValueError("X,Y")
    return point


def _parser() -> _Parser:
    parser = _Parser(prog="vstain", description="Virtual histology. Research software, not a medical device.")
    parser.add_argument("--version", action="version", version=f"monai-vstain {__version__}")
    commands = Commands(parser)
    command = commands.add

    about = "train a model, or resume an interrupted run"
    own = dict.fromkeys(option for options in _OF_BUNDLES.values() for option in options)
    sub = command("train", "bundles:train", about, "manifest", *_BUDGET, *_TRAINING, *_READING, *own)
    sub.formatter_class = argparse.RawDescriptionHelpFormatter
    lines = (f"  {bundle:<10} {', '.join(options)}" for bundle, options in _OF_BUNDLES.items())
    sub.epilog = "\n".join(["options that only some bundles take:", *lines])
    sub.add_argument("bundle", metavar="BUNDLE", help="the method: registain, ecut, nuclei, stepff or msr")

    scoring: tuple[str, ...] = ("manifest", "by", "stain", "counter", "save_flow", "readers", "tile_size", "store")
    scoring += ("features", "weights_file", "paired", "target_mpp", "degradation", "targets", *RECOLOURING)
    sub = command(
        "evaluate", "bundles:evaluate", "score a model on held-out rows, or compare several", *scoring, *_READING
    )
    sub.add_argument("models", metavar="MODEL", nargs="+", help=_MODEL)

    writing: tuple[str, ...] = (
        "tile_size",
        "batch_size",
        "compression",
        "output_ext",
        "field_size",
        "scale",
        "trust",
        "min_quality",
        "half",
        "shard",
    )
    writing += ("join_study", "regions", "targets", *RECOLOURING)
    sub = command(
        "infer", "bundles:infer", "run a model on a slide, a folder or a manifest", "input", *writing, *_READING
    )
    sub.add_argument("model", metavar="MODEL", help=_MODEL)

    about = "show the saliency masks and the discriminator's attribution for one tile"
    sub = command("explain", "explain:explain", about, "input", "mpp", "channels", "device", "output_dir", "overwrite")
    sub.add_argument("model", metavar="MODEL", help="an ecut run's folder")
    place = (_point, "the tile's middle as X,Y in the input's pixels (default: the image's)")
    add_own(sub, {"at": place, "size": (whole(32, 1024), "the tile's side in the model's pixels (default: 256)")})

    about = "give H&E slides the colours of a reference"
    writing = ("compression", "output_ext", "shard")
    sub = command("normalise", "normalise:normalise", about, "input", *writing, *_READING)
    reference = (path, "the slide whose colours all take (default: the median of the inputs)")
    add_own(sub, {"reference": reference, "method": (one_of("reinhard", "macenko"), "reinhard (default) or macenko")})

    add_pairing_commands(commands)
    add_viewer_commands(commands)

    about = "write a model as ONNX and TorchScript, with a description of its input"
    sub = command("export", "export:export", about, "scale", "output_dir", "overwrite")
    sub.add_argument("model", metavar="MODEL", help=_MODEL)

    sub = command("pack", "pack:pack", "write a model as a zip that is safe to share", "output_dir", "overwrite")
    sub.add_argument("model", metavar="MODEL", help=_MODEL)

    sub = command("info", "info:info", "describe an image, and what it shows", "overwrite")
    sub.add_argument("file", metavar="FILE", type=Path, help="an image, or channel files joined by |")
    sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    sub.add_argument("--picture", metavar="PNG", type=Path, help="save the survey: glass, ink and unscanned area")

    sub = command("bundle", "bundles:copy_out", "copy a bundle out, to read or change", "output_dir", "overwrite")
    sub.add_argument("name", metavar="NAME", help="a method or a model that ships, such as registain")

    about = "train, stain and score on a scan simulated from a real stained image"
    sub = command("demo", "demo:demo", about, *_BUDGET, "device", "output_dir", "overwrite")
    sub.add_argument("--slide", type=Path, help="the stained image (default: one that comes with scikit-image)")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run ``vstain`` with these arguments; by default the process's own."""
    if argv is None:
        collect_garbage_less()
    with exit_on_failure():
        namespace, unknown = _parser().parse_known_args(argv)
        arguments = vars(namespace)
        function, shared, parser = (arguments.pop(name) for name in ("function", "shared", "parser"))
        if unknown:
            word = next((word for word in unknown if word.startswith("-")), unknown[0]).partition("=")[0]
            close = difflib.get_close_matches(word.lstrip("-"), re.findall(r"--(\w+)", parser.format_usage()), n=1)
            raise InputError(
                f"{word}: is not an option here; " + (f"did you mean --{close[0]}?" if close else "see --help.")
            )
        checked = {name: check_option(name, value) if name in shared else value for name, value in arguments.items()}
        if argv is None and function == "bundles:infer":
            import_monai_for_inference()
        pkgutil.resolve_name(f"monai_vstain.cli.{function}")(**checked)
