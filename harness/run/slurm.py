"""Tasks as Slurm job arrays, through submitit."""

import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from uvcg.harness.errors import ContractError, InputError
from uvcg.harness.run.cell import unfinished
from uvcg.harness.run.folder import ResultFolder
from uvcg.harness.run.tasks import Task, pending
from uvcg.harness.run.workers import run_on_workers

_POLL_SECONDS = 5


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    gpus: int = 1
    """For each job, which runs one worker on each."""
    minutes: int = 240
    jobs: int = 8
    """In each round. Tasks are dealt into shards, because arrays are limited to 1,001 jobs."""
    cpus: int = 4
    memory_gb: int | None = None

    def check(self) -> None:
        if find_spec("submitit") is None:
            raise InputError("--slurm needs submitit: install uvcg with its `slurm` extra")
        if not shutil.which("sbatch"):
            raise InputError("--slurm finds no sbatch: run it on the cluster's login node")


def run_on_slurm(
    rounds: list[list[Task]], folder: ResultFolder, slurm: Slurm, on_tick: Callable[[], None]
) -> None:
    """Submit every round at once, each waiting for the one before, and wait for them all."""
    import submitit

    arrays: list[str] = []
    try:
        for tasks in filter(None, rounds):
            executor = submitit.SlurmExecutor(folder.path / "slurm")
            executor.update_parameters(
                job_name=f"uvcg-{tasks[0].stage}",
                partition=slurm.partition,
                gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
                cpus_per_task=slurm.cpus,
                mem=f"{slurm.memory_gb}G" if slurm.memory_gb else None,
                time=slurm.minutes,
                dependency=f"afterany:{arrays[-1]}" if arrays else None,
            )
            # Dealt in turn, each shard stays sorted by model and loads each model once.
            shards = [tasks[first :: slurm.jobs] for first in range(min(slurm.jobs, len(tasks)))]
            try:
                jobs = executor.map_array(partial(_run_shard, folder, max(1, slurm.gpus)), shards)
            except submitit.core.utils.FailedJobError as error:
                reason = " ".join(str(error).split())
                raise InputError(f"Slurm refused the jobs: {reason}") from error
            arrays.append(jobs[0].job_id.partition("_")[0])
        while _still_queued(arrays):
            on_tick()
            time.sleep(_POLL_SECONDS)
    except BaseException:
        if arrays:
            subprocess.run(["scancel", *arrays], check=False)
        raise

    # Without accounting Slurm forgets how a job ended, so the records are the only evidence.
    lost = ContractError("its Slurm job was cancelled, timed out or died: see slurm/ for its log")
    for task in rounds[-1]:
        for cell in pending(task, folder):
            folder.write(unfinished(cell, lost))


def _run_shard(folder: ResultFolder, workers: int, tasks: list[Task]) -> None:
    run_on_workers([tasks], folder, workers)


def _still_queued(arrays: list[str]) -> bool:
    listing = subprocess.run(
        ["squeue", "--me", "--noheader", "--format=%F"], capture_output=True, text=True, check=False
    )
    # A controller that does not answer just now has not thereby finished the jobs.
    return listing.returncode != 0 or not set(arrays).isdisjoint(listing.stdout.split())
