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
from monai_vstain.bundle.context import report_sources
from monai_vstain.bundle.earlier_runs import changed_options, has_same_data, is_earlier, take_over
from monai_vstain.bundle.evaluation_run import raise_failure, tell_outcome
from monai_vstain.bundle.run_folder import BUNDLE_FILES, write_run_folder
from monai_vstain.bundle.sound_inputs import input_fit_of
from monai_vstain.data.anonymity import shareable_notes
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
from monai_vstain.models.facts import failure_in
from monai_vstain.reports import REPORT_FILES, write_page
from monai_vstain.utils import (
    OVERWRITE,
    InputError,
    all_or_nothing,
    digest_values,
    gather,
    locked,
    rank_and_world,
    stored_value,
)
from monai_vstain.utils.options import OPTIONS

logger = logging.getLogger(__name__)

_BEGUN = "An earlier release began this run, with its own recipe."
_UNCHECKED = "Its rows and folds could not be compared with today's, so score other patients before you rely on it."
_INHERITED: dict[str | None, list[str]] = {"same data": [_BEGUN], "unchecked data": [_BEGUN, _UNCHECKED]}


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
        training_set: of a model that makes no stain, which learns from it what inputs fit.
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
        training_set: Any = None,
    ) -> None:
        self.trainer, self.checkpoints, self.best, self.reporter = trainer, checkpoints, best, reporter
        self.folder, self.template, self.overwrite = Path(output_dir), Path(bundle_root), overwrite
        self.training_set = training_set
        self.prepare, self.sources = prepare, report_sources("output_dir")
        checkpoints.about["network"] = best.facts.network
        if large := [entry["large_files"] for entry in best.facts.trained_on if entry.get("large_files")]:
            checkpoints.about["large_files"] = digest_values(large)  # The fingerprint only samples those.
        self.companions = {WEIGHTS_FILE.with_stem(name): network for name, network in (companions or {}).items()}
        if registration is not None:
            self.companions[REGISTRATION_FILE] = registration
        if self.folder.resolve() in (self.template.resolve(), init and locate_model(init).resolve()):
            raise InputError(f"{self.folder}: is what this run starts from; use another --output_dir.")

    def run(self) -> None:
        with nullcontext() if rank_and_world()[0] else locked(self.folder / "models"):
            state = self.checkpoints.newest()
            if self._finished(state) and not self.overwrite:
                earlier = ", by an earlier release's recipe" * bool(state and is_earlier(state))
                logger.info("Already trained%s: %s", earlier, self.folder)
                raise_failure(stored_value(self.folder / "report/metrics.json", "failure"))
                return
            self._resume_or_clear(state)
            if self.prepare:
                self.prepare()
            with self.checkpoints.catching_signals():
                self.trainer.run()
            self._write()

    def _has_same_data(self, stored: Mapping[str, Any]) -> bool:
        """Of an earlier release's checkpoint."""
        training = self.best.facts.training
        return has_same_data(stored, training["data"], training["initial_model"]) and self._has_same_large_files(stored)

    def _has_same_large_files(self, stored: Mapping[str, Any]) -> bool:
        return stored.get("large_files") in (None, self.checkpoints.about.get("large_files"))

    def _finished(self, state: Mapping[str, Any] | None) -> bool:
        """Whether the folder holds this very run's model."""
        try:
            stored = read_facts(self.folder).training
        except InputError:
            return False
        same = {self.checkpoints.fingerprint}
        if (
            state
            and is_earlier(state)
            and self._has_same_data(state)
            and not changed_options(state, self.checkpoints.settings)
        ):
            same.add(state["fingerprint"])
        return (
            stored.get("fingerprint") in same
            and self._has_same_large_files(stored)
            and (self.folder / WEIGHTS_FILE).is_file()
        )

    def _take_over(self, state: Mapping[str, Any]) -> bool:
        """Go on from the weights of an unfinished run of an earlier release, if it is this run but for its recipe."""
        # A classifier's digest also covers the tiles and nuclei that were found, which differ between releases.
        same_data, unsure = self._has_same_data(state), self.best.facts.bundle == "stepff"
        if changed_options(state, self.checkpoints.settings) or not (same_data or unsure):
            return False
        if not take_over(self.trainer, state["trainer"]):
            return False
        if self.trainer.state.progress >= 1:
            self.best.load_state_dict(state["best"])
        self.checkpoints.about["inherited"] = "same data" if same_data else "unchecked data"
        return True

    def _resume_or_clear(self, state: Mapping[str, Any] | None) -> None:
        ours = state is not None and state["fingerprint"] == self.checkpoints.fingerprint
        redo = self._finished(state) and (state is None or state["trainer"]["progress"] >= 1)
        names = (*BUNDLE_FILES, *(f"report/{name}" for name in REPORT_FILES))
        taken = [name for name in names if (self.folder / name).exists()]
        gather(None)  # Every rank has looked before the first changes anything.
        if state and self.overwrite and state.get("inherited"):
            ours = False
        if state and ours and not redo and self._has_same_large_files(state):
            self.checkpoints.restore(state)
            self.checkpoints.about["inherited"] = state.get("inherited")
            logger.info("Resuming from step %d.", self.trainer.state.step)
        elif state and is_earlier(state) and not (taken or self.overwrite) and self._take_over(state):
            logger.warning(
                "Resuming from step %d. An earlier release began this run, and its recipe has been replaced, so "
                "training goes on from its checkpoint's weights with today's recipe.",
                self.trainer.state.step,
            )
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
        if not state or not (earlier := state.get("settings")):
            return "other data or options"
        now = self.checkpoints.settings
        names = changed_options(state, now) if is_earlier(state) else [k for k in now if earlier.get(k) != now[k]]
        changed = [
            f"another --{name}"
            if name not in OPTIONS
            else f"--{name} {earlier[name]}"
            if earlier.get(name)
            else f"no --{name}"
            for name in names
        ]
        return ", ".join(changed) or "other data or starting weights"

    def _write(self) -> None:
        record = {
            "fingerprint": self.checkpoints.fingerprint,
            "software": f"monai-vstain {__version__}",
            "steps": self.trainer.state.step,
            "chosen_step": self.best.step,
            "large_files": self.checkpoints.about.get("large_files"),
            "notes": [*self.best.facts.training["notes"], *_INHERITED.get(self.checkpoints.about.get("inherited"), ())],
        }
        network = deepcopy(self.trainer.result)
        network.load_state_dict(network.state_dict() | self.best.weights)  # Parts that do not learn are not kept.
        self.reporter.model = make_model(replace(self.best.facts, training=self.best.facts.training | record), network)
        model = self.reporter.model = make_model(self.reporter.calibrate().anonymous(), network)
        self.reporter.run()
        if rank_and_world()[0]:
            return
        about = {"model": model.id, "rows": "val", "sources": self.sources, "notes": record["notes"]}
        curves = {"history": self.best.history, "chosen_step": self.best.step}
        with all_or_nothing():
            summary = self.reporter.write_report(self.folder / "report", about, **curves)
            for path, companion in self.companions.items():
                save_tensors(self.folder / path, companion.cpu().state_dict())
            weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
            public = summary | {"notes": shareable_notes(summary["notes"], self.best.facts.trained_on)}
            facts = replace(model.facts, quality=summary.get("quality"), failure=failure_in(summary))
            if self.training_set is not None:
                facts = replace(facts, input_fit=input_fit_of(model, self.training_set))
            write_page(self.folder / "docs/README.md", f"{facts.bundle}_card.md", facts=facts, summary=public)
            write_run_folder(self.folder, self.template, facts, weights)
        tell_outcome(summary, f"Wrote {self.folder}, with report/report.html")
