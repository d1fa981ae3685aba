"""What each process of test_two_ranks.py runs: the jobs in the file that it is given. It stores what it saw of each."""

import io
import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_vstain.bundle import bundle_folder
from monai_vstain.cli import main
from monai_vstain.engines import BudgetTrainer
from monai_vstain.utils import gather

RANK = int(os.environ["RANK"])


def train(bundle, stop_at=None, **options):
    seen, run = {"batches": []}, BudgetTrainer.run

    def note(trainer):
        seen["batches"].append(sum(float(values.nan_to_num().sum()) for values in trainer.state.batch.values()))
        if trainer.state.step == stop_at and RANK == 1:
            os.kill(os.getpid(), 15)

    def watched(trainer):
        seen["first"] = [p.detach().clone() for p in trainer.networks["network"].parameters()]
        trainer.add_event_handler(Events.ITERATION_COMPLETED, note)
        run(trainer)
        seen["last"] = [p.detach().clone() for p in trainer.networks["network"].parameters()]
        seen["all"] = [p.detach() for network in trainer.networks.values() for p in network.parameters()]
        seen["result"] = list(trainer.result.state_dict().values())

    configs = [str(bundle_folder(bundle) / "configs" / name) for name in ("train.yaml", "multi_gpu_train.yaml")]
    workflow = ConfigWorkflow(configs, run_id="training", workflow_type="train", **options)
    BudgetTrainer.run = watched
    try:
        workflow.initialize()
        workflow.run()
    finally:
        BudgetTrainer.run = run
    return seen


if __name__ == "__main__":
    jobs, results = Path(sys.argv[1]), {}
    for name, job in json.loads(jobs.read_text()).items():
        with redirect_stdout(io.StringIO()) as printed:
            try:
                results[name] = train(**job) if isinstance(job, dict) else main(job) or {}
            except SystemExit as exit_:
                results[name] = {"exit": exit_.code}
        results[name]["printed"] = printed.getvalue()
        gather(None)
    torch.save(results, jobs.with_name(f"rank{RANK}.pt"))
