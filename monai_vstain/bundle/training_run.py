"""One training run, from an empty or interrupted folder to a finished bundle."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from monai_vstain import __version__
from monai_vstain.bundle.evaluation_run import raise_failure
from monai_vstain.bundle.run_folder import BUNDLE_FILES, write_run_folder
from monai_vstain.engines import BudgetTrainer, FieldEvaluator, KeepBest
from monai_vstain.handlers import Checkpointer
from monai_vstain.models import (
    FACTS_FILE,
    REGISTRATION_FILE,
    WEIGHTS_FILE,
    locate_model,
    make_model,
    read_facts,
    save_tensors,
)
from monai_vstain.reports import REPORT_FILES
from monai_vstain.utils import (
    OVERWRITE,
    InputError,
    all_or_nothing,
    gather,
    locked,
    rank_and_world,
    stored_value,
)
from monai_vstain.utils.options import OPTIONS

logger = logging.getLogger(__name__)


class TrainingRun:
    """Resumes or starts ``trainer``, then writes the best model as a bundle with a report.

    Args:
        trainer: with ``checkpoints`` and ``best`` among its handlers.
        checkpoints: holds the run's fingerprint.
        best: holds the model's facts and chosen weights.
        reporter: scores those weights for the report.
        output_dir: the run's folder.
        bundle_root: the bundle being run.
        overwrite: replace another run in that folder.
        init: the folder of the model being fine-tuned, which is never written to.
        registration: a trained registration network, to store beside the model.
        companions: other networks to store there, each as ``models/NAME.pt``.
        prepare: slow work that training needs first. It waits until the folder is known to be this run's.
    """

    def __init__(
        self,
        trainer: BudgetTrainer,
        checkpoints: Checkpointer,
        best: KeepBest,
        reporter: FieldEvaluator,
        output_dir: Path | str,
        bundle_root: Path | str,
        overwrite: bool = False,
        init: Path | str | None = None,
        registration: nn.Module | None = None,
        companions: Mapping[str, nn.Module] | None = None,
        prepare: Callable[[], None] | None = None,
    ) -> None:
        self.trainer, self.checkpoints, self.best, self.reporter = trainer, checkpoints, best, reporter
        self.folder, self.template, self.overwrite = Path(output_dir), Path(bundle_root), overwrite
        self.prepare = prepare
        self.companions = {WEIGHTS_FILE.with_stem(name): network for name, network in (companions or {}).items()}
        if registration is not None:
            self.companions[REGISTRATION_FILE] = registration
        if self.folder.resolve() in (self.template.resolve(), init and locate_model(init).resolve()):
            raise InputError(f"{self.folder}: is what this run starts from; use another --output_dir.")

    def run(self) -> None:
        with nullcontext() if rank_and_world()[0] else locked(self.folder / "models"):
            if self._finished() and not self.overwrite:
                logger.info("Already trained: %s", self.folder)
                raise_failure(stored_value(self.folder / "report/metrics.json", "failure"))
                return
            self._resume_or_clear()
            if self.prepare:
                self.prepare()
            with self.checkpoints.catching_signals():
                self.trainer.run()
            self._write()

    def _finished(self) -> bool:
        """Whether the folder holds this very run's model."""
        try:
            same = read_facts(self.folder).training.get("fingerprint") == self.checkpoints.fingerprint
        except InputError:
            return False
        return same and (self.folder / WEIGHTS_FILE).is_file()

    def _resume_or_clear(self) -> None:
        state = self.checkpoints.newest()
        ours = state is not None and state["fingerprint"] == self.checkpoints.fingerprint
        redo = self._finished() and (state is None or state["trainer"]["progress"] >= 1)
        names = (*BUNDLE_FILES, *(f"report/{name}" for name in REPORT_FILES))
        taken = [name for name in names if (self.folder / name).exists()]
        gather(None)  # Every rank has looked before the first changes anything.
        if state is not None and ours and not redo:
            self.checkpoints.restore(state)
            logger.info("Resuming from step %d.", self.trainer.state.step)
        elif (state is not None or taken) and not self.overwrite:
            what = f"a run with {self._difference(state)}" if state or str(FACTS_FILE) in taken else taken[0]
            onward = " To train it further, give it as --init." * (str(FACTS_FILE) in taken)
            raise InputError(f"{self.folder}: holds {what}; {OVERWRITE}{onward}")
        elif rank_and_world()[0] == 0:
            for path in self.checkpoints.files():
                path.unlink()
            shutil.rmtree(self.folder / "report/tensorboard", ignore_errors=True)

    def _difference(self, state: Mapping[str, Any] | None) -> str:
        """How the run of that checkpoint differs from this one."""
        if not (earlier := (state or {}).get("settings")):
            return "other data or options"
        changed = []
        for name, now in self.checkpoints.settings.items():
            if (then := earlier.get(name)) == now:
                continue
            if name in OPTIONS:
                changed.append(f"--{name} {then}" if then else f"no --{name}")
            else:
                changed.append(f"another --{name}")
        return ", ".join(changed) or "other data or starting weights"

    def _write(self) -> None:
        record = {
            "fingerprint": self.checkpoints.fingerprint,
            "software": f"monai-vstain {__version__}",
            "steps": self.trainer.state.step,
            "chosen_step": self.best.step,
        }
        network = deepcopy(self.trainer.result)
        network.load_state_dict(network.state_dict() | self.best.weights)  # Parts that do not learn are not kept.
        self.reporter.model = make_model(replace(self.best.facts, training=self.best.facts.training | record), network)
        model = self.reporter.model = make_model(self.reporter.calibrate(), network)
        self.reporter.run()
        if rank_and_world()[0]:
            return
        about = {"model": model.id, "rows": "val", "notes": model.facts.training["notes"]}
        curves = {"history": self.best.history, "chosen_step": self.best.step}
        with all_or_nothing():
            summary = self.reporter.write_report(self.folder / "report", about, **curves)
            for path, companion in self.companions.items():
                save_tensors(self.folder / path, companion.cpu().state_dict())
            weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
            write_run_folder(self.folder, self.template, model.facts, weights, summary)
        for line in [*summary["notes"], summary["headline"], f"Wrote {self.folder}, with report/report.html"]:
            logger.info("%s", line)
        raise_failure(summary.get("failure"))
