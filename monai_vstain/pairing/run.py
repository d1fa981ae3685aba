"""From a manifest of raw slide pairs to a screened training set.

- ``manifest.csv`` lists the kept fields, with the ``group``, ``split`` and own columns of their slides. Without a
  group, each slide is one.
- ``fields.csv`` has every field with tissue: its ``status``, ``reason`` and measures, and the user's ``overrule``.
- ``aligned/NAME/`` holds the transform, the overlay, all fields, and the ``record.json`` that a rerun resumes from.
- ``pairing.json`` has the limits that were used, counts and failures.

Fields are 2048 px, halved down to 256 px until the slide holds 16. The input is cut as it is, with all channels;
``--channels`` only picks those to align and screen by. The stain is resampled once, bicubically.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain import models
from monai_vstain.analysis import odd_colours
from monai_vstain.data import read_manifest
from monai_vstain.pairing.files import failure_of
from monai_vstain.pairing.jobs import FieldOptions, PairJob, list_jobs
from monai_vstain.pairing.records import FieldRecord, PairRecord, field_files
from monai_vstain.pairing.screening import Limits, Screen
from monai_vstain.pairing.second_pass import distribution, refuse_to_drop_most, score_fields, scores_low
from monai_vstain.pairing.tables import Edit, Verdict, absent_row, failed_row, manifest_row, read_edits, table_row
from monai_vstain.pairing.workers import Task, run_tasks
from monai_vstain.registration import Registration
from monai_vstain.reports.field_reports import (
    MappedField,
    MappedSlide,
    Measure,
    colour_notes,
    field_views,
    write_pairing_report,
)
from monai_vstain.slides import open_slide
from monai_vstain.transforms import check_stain
from monai_vstain.utils import (
    OVERWRITE,
    InputError,
    Result,
    Shard,
    all_or_nothing,
    digest_files,
    gather,
    locked,
    rank_and_world,
    write_csv,
    write_json,
)

FORMAT_VERSION = 1
_RESULTS = ("manifest.csv", "fields.csv", "report.html", "pairing.json")


@dataclass
class _Done:
    job: PairJob
    record: PairRecord
    verdicts: list[Verdict]


class PairingRun:
    """Aligns, cuts and screens every slide pair of a manifest. A rerun does only what is missing, and keeps overrules.

    Each pair goes to one shard, and in a process group to one of its ranks. The first rank of the shard that ends
    last screens all pairs and writes the tables.

    Args:
        manifest: a CSV with ``input`` and ``target`` columns.
        output_dir: gets ``manifest.csv``, ``fields.csv``, ``report.html`` and a folder for each pair.
        options: how fields are laid and aligned.
        limits: which are kept.
        model: a training run's folder, for the second pass.
        dataset_dir: what the manifest's paths are relative to; by default its own folder.
        device: of the model.
        jobs: pairs at once.
        overwrite: replace results that came from other slides, options or limits.
        shard: ``I/N``, to cut only part I, from 0, of the pairs.
    """

    def __init__(
        self,
        manifest: Path | str,
        output_dir: Path | str,
        options: FieldOptions | None = None,
        limits: Limits | None = None,
        model: Path | str | None = None,
        dataset_dir: Path | str | None = None,
        device: str | None = None,
        jobs: int | None = None,
        overwrite: bool = False,
        shard: str | None = None,
    ) -> None:
        self.manifest, self.folder, self.limits = Path(manifest), Path(output_dir), limits or Limits()
        self.workers, self.overwrite = jobs, overwrite
        rows = read_manifest(manifest, ("input", "target"), dataset_dir)
        self.jobs = list_jobs(rows, options or FieldOptions(), self.folder / "aligned")
        self.model, self._model_name = models.load_stainer(model, device) if model else None, str(model)
        self._settings = asdict(self.limits) | {"model": self.model and self.model.id}
        cut_by = str(self.manifest.resolve()), vars(options or FieldOptions()), self.limits.min_tissue
        self.shard = Shard(self.folder, [job.name for job in self.jobs], cut_by, shard)
        self._failures: dict[str, str] = {}
        self._scored: dict[str, FieldRecord] = {}

    def _guard_results(self) -> None:
        inputs = [self.manifest, *(path for job in self.jobs for path in job.inputs)]
        results, state = [self.folder / name for name in _RESULTS], None
        with suppress(FileNotFoundError, ValueError):
            state = json.loads((self.folder / "pairing.json").read_bytes())
        ours = isinstance(state, dict) and state.get("format_version") == FORMAT_VERSION
        Result(results, None, self.overwrite or ours, inputs).check()
        folders = {job.folder.resolve() for job in self.jobs}
        if inside := [path for path in inputs if folders.intersection(path.resolve().parents)]:
            raise InputError(
                f"{inside[0]}: lies in a folder that this run writes; copy it out, or use another --output_dir."
            )
        if self.overwrite or not isinstance(state, dict):
            return
        if changed := [name for name, value in self._settings.items() if state.get("settings", {}).get(name) != value]:
            raise InputError(f"{self.folder}: was screened with another --{changed[0]}; {OVERWRITE}")
        if gone := set(state.get("pairs", ())) - {job.name for job in self.jobs}:
            raise InputError(f"{self.folder}: holds the pair {min(gone)!r}, which {self.manifest} lacks; {OVERWRITE}")
        if results[0].exists() and state.get("manifest_digest") not in (None, digest_files(results[:1])):
            raise InputError(
                f"{results[0]}: has been edited; overrule fields in fields.csv instead, and pass --overwrite."
            )

    def _tasks(self, edits: dict[str, Edit]) -> list[Task]:
        insisted, tasks = {name for name, edit in edits.items() if edit.overrule == "keep"}, []
        for job in (self.jobs[index] for index in self.shard.indices):
            try:
                tasks.append(Task(job, job.fingerprint(), self.limits.min_tissue, insisted))
            except (InputError, OSError) as error:
                self._failures[job.name] = failure_of(job.row, error)
        stale = [t.job for t in tasks if (old := PairRecord.load(t.job.folder)) and old.fingerprint != t.fingerprint]
        if stale and not self.overwrite:
            raise InputError(f"{stale[0].folder}: was cut from other files or with other options; {OVERWRITE}")
        if stale:  # Its fields are about to change, and until the run ends the folder must not look finished.
            (self.folder / "manifest.csv").unlink(missing_ok=True)
        return tasks

    def _cut(self, planned: Sequence[Task]) -> dict[str, str | list[str]]:
        """For each pair why it failed, or else the fields that its regions exclude, which its record does not keep.

        All ranks call this, and work on what the first one planned.
        """
        tasks, outcomes = {task.job.name: task for task in gather(planned)[0]}, dict[str, str | list[str]]()
        own = (self.jobs[index].name for index in self.shard.share([job.inputs for job in self.jobs]))
        share = [tasks[name] for name in own if name in tasks]
        for count, (job, made) in enumerate(run_tasks(share, self.workers), 1):
            outcomes[job.name] = made if isinstance(made, str) else [f.id for f in made.fields if f.excluded]
            print(f"[{count}/{len(share)}] {job.name}: {'failed' if isinstance(made, str) else 'done'}", flush=True)
        return self.shard.pooled(outcomes)

    def _second_pass(self, done: list[_Done]) -> None:
        """A ``test`` row is never scored: dropping what a model finds hard would flatter every later score."""
        if self.model is None:
            return
        judged = []
        for pair in done:
            if pair.job.row.split != "test":
                verdicts = [verdict for verdict in pair.verdicts if not verdict.reasons]
                score_fields(self.model, pair.job, pair.record, [verdict.field for verdict in verdicts])
                judged += verdicts
        self._scored = {verdict.field.id: verdict.field for verdict in judged}
        refuse_to_drop_most([*self._scored.values()], self.limits, self._model_name)
        for verdict in judged:
            verdict.reasons += ["low model score"] * scores_low(verdict.field, self.limits)

    def _notes(self, done: Sequence[_Done], absent: Sequence[str]) -> list[str]:
        notes = []
        if ungrouped := [pair for pair in done if not pair.job.row.group]:
            notes.append(f"Pairs without a group, each counted as a patient of its own: {len(ungrouped)}.")
        if absent:
            notes.append(f"{len(absent)} edited lines of fields.csv, such as {absent[0]}, match no field of this run.")
        for pair in done:
            notes += [
                f"{verdict.field.id} cannot be kept, as it lies outside the stained scan."
                for verdict in pair.verdicts
                if verdict.edit.overrule == "keep" and not verdict.kept
            ]
        if self._scored:
            notes.append(f"Of the model's scores, {distribution([*self._scored.values()])}.")
        return notes

    def _field(self, pair: _Done, verdict: Verdict, screen: Screen) -> MappedField:
        job, field = pair.job, verdict.field
        measures = screen.measures(field)
        if field.id in self._scored:
            least = {"psnr": self.limits.min_psnr, "ssim": self.limits.min_ssim}
            measures += [Measure("low model score", n.upper(), field.measures[n], least[n]) for n in least]

        def pictures() -> dict[str, np.ndarray]:
            given = job.row.paths("input"), job.row.paths("target")
            source, target = given if pair.record.in_place else field_files(job.folder, field)
            return field_views("Input", open_slide(source)) | field_views("Stain", check_stain(open_slide(target)))

        return MappedField(field.id, field.box, verdict.label, "; ".join(verdict.reasons), measures, pictures)

    def _slide(self, pair: _Done, odd: dict[str, float], screen: Screen, soft: bool) -> MappedSlide:
        job, record = pair.job, pair.record
        counts = Counter(verdict.label for verdict in pair.verdicts if not verdict.kept)
        kept = sum(verdict.kept for verdict in pair.verdicts)
        notes = [*record.notes, *colour_notes(job.name, odd)]
        if soft:
            notes.append("It is much less sharp than the other slides.")
        lost = counts.total() - counts["too little tissue"] - counts["excluded region"]
        if lost > kept or not kept:
            notes.append(
                "Most of its tissue was dropped" + "".join(f", mainly as {r!r}" for r, _ in counts.most_common(1)) + "."
            )
        how = "given as aligned" if job.options.aligned else Registration.from_json(record.registration).summary()
        return MappedSlide(
            name=job.name,
            summary=f"{kept} of {len(pair.verdicts)} fields kept; {how}",
            shape=(record.shape[0], record.shape[1]),
            picture=lambda: open_slide(job.folder / "overview.png").read().transpose(1, 2, 0),
            overlay=lambda: open_slide(job.folder / "overlay.png").read().transpose(1, 2, 0),
            fields=[self._field(pair, verdict, screen) for verdict in pair.verdicts],
            colour=record.colour,
            notes=notes,
        )

    def _write(self, done: Sequence[_Done], screen: Screen, edits: dict[str, Edit]) -> int:
        table: list[dict[str, Any]] = []
        kept = []
        for pair in done:
            for verdict in pair.verdicts:
                field = verdict.field
                measures = field.measures and field.measures | screen.relative_focus(field)
                shown = {
                    name: value
                    for name, value in measures.items()
                    if field.id in self._scored or name not in ("psnr", "ssim")
                }
                table.append(table_row(pair.job, verdict, shown, self.limits.stain))
                kept += [manifest_row(pair.job, pair.record, field, self.folder)] if verdict.kept else []
        failed = [failed_row(name, why) for name, why in self._failures.items()]
        absent = sorted(set(edits) - {row["id"] for row in table})
        odd = odd_colours({pair.job.name: pair.record.colour for pair in done if pair.record.colour})
        slides = [self._slide(pair, odd, screen, index in screen.soft) for index, pair in enumerate(done)]
        notes = self._notes(done, absent)
        scores = {name: [field.measures[name] for field in self._scored.values()] for name in ("psnr", "ssim")}
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self._settings,
            "pairs": [pair.job.name for pair in done],
        }
        state |= {"fields": len(table), "kept": len(kept), "failed": self._failures, "odd_colours": odd, "notes": notes}
        with all_or_nothing():
            write_json(self.folder / "pairing.json", state)
            if lines := [*table, *failed, *(absent_row(name, edits[name]) for name in absent)]:
                write_csv(self.folder / "fields.csv", lines)
            limits = {"psnr": self.limits.min_psnr, "ssim": self.limits.min_ssim}
            sources = {"Manifest": self.manifest.resolve(), "Model": self.model and self._model_name}
            write_pairing_report(self.folder / "report.html", slides, self._failures, notes, scores, limits, sources)
            if kept:
                write_csv(self.folder / "manifest.csv", kept)
        if kept:
            write_json(
                self.folder / "pairing.json", state | {"manifest_digest": digest_files([self.folder / "manifest.csv"])}
            )
        else:
            (self.folder / "manifest.csv").unlink(missing_ok=True)
        for line in (*(f"{slide.name}: {note}" for slide in slides for note in slide.notes), *notes):
            print(line)
        print(f"Kept {len(kept)} of {len(table)} fields from {len(done)} pairs; see {self.folder / 'report.html'}")
        return len(kept)

    def _screen(self, outcomes: dict[str, Any]) -> list[str]:
        """Screen the whole cohort and write its tables. Returns what is wrong with the outcome."""
        done, self._failures = [], {}
        for job in self.jobs:
            if isinstance(outcome := outcomes[job.name], str):
                self._failures[job.name] = outcome
            elif record := PairRecord.load(job.folder):
                for field in record.fields:
                    field.excluded = field.id in outcome
                done.append(_Done(job, record, []))
            else:
                raise InputError(f"{job.folder}: has lost its record.json; run its shard again.")
        if not done:
            return []
        self._guard_results()  # Again: shards hold no lock on the tables while they cut.
        screen = Screen(self.limits, [pair.record.fields for pair in done])
        for pair in done:
            pair.verdicts = [Verdict(field, screen.reasons(field), Edit()) for field in pair.record.fields]
        self._second_pass(done)
        edits = read_edits(self.folder / "fields.csv")  # Again, so that what was typed during a long run is kept.
        for verdict in (verdict for pair in done for verdict in pair.verdicts):
            verdict.edit = edits.get(verdict.field.id, verdict.edit)
        if self._write(done, screen, edits):
            return []
        return [f"{self.folder / 'fields.csv'}: no field was kept; see its reasons, and overrule or relax them."]

    def run(self) -> Path | None:
        """Do the work, and return the new manifest's path; None where another shard or rank writes it.

        Raises:
            InputError: with a line for each of this shard's pairs that failed, after the others' results are written.
        """
        if rank_and_world()[0]:
            self._cut([])
            return None
        with ExitStack() as held:
            self._failures, report = {}, self.folder / "report.html"
            try:
                held.enter_context(locked(report if self.shard.count == 1 else self.shard.note()))
                self._guard_results()
                tasks = self._tasks(read_edits(self.folder / "fields.csv"))
                self.shard.start()
            except (InputError, OSError):
                self._cut([])  # The other ranks are waiting for work.
                raise
            own = self._cut(tasks) | self._failures
            problems = [why for job in self.jobs if isinstance(why := own.get(job.name), str)]
            with self.shard.finishing(own) as outcomes:
                if outcomes is not None:
                    with locked(report) if self.shard.count > 1 else nullcontext():
                        problems += self._screen(outcomes)
            if problems:
                raise InputError("\n".join(problems))
        return self.folder / "manifest.csv" if outcomes and (self.folder / "manifest.csv").exists() else None
