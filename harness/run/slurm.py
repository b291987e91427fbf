"""Tasks as Slurm job arrays, through submitit."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial

from uvcg.harness.models.device import describe_device, require_usable_gpu
from uvcg.harness.run.cluster import Slurm
from uvcg.harness.run.pipeline import unfinished
from uvcg.harness.run.tasks import Task, run_on_workers
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import digest

_POLL_SECONDS = 5


def run_on_slurm(
    rounds: list[list[Task]], folder: ResultFolder, slurm: Slurm, on_tick: Callable[[], None]
) -> None:
    """Submit every round at once, each waiting for the one before, and wait for them all."""
    import submitit

    previous = None
    try:
        for tasks in filter(None, rounds):
            executor = submitit.SlurmExecutor(folder.path / "slurm")
            executor.update_parameters(
                job_name=_job_name(folder),
                dependency=f"afterany:{previous}" if previous else None,
                **slurm.submitit_parameters(),
            )
            # Dealt in turn, each shard stays sorted by model and loads each model once.
            shards = [tasks[first :: slurm.jobs] for first in range(min(slurm.jobs, len(tasks)))]
            try:
                jobs = executor.map_array(partial(_run_shard, folder, slurm.gpus), shards)
            except submitit.core.utils.FailedJobError as error:
                reason = " ".join(str(error).split())
                raise InputError(f"Slurm refused the jobs: {reason}") from error
            previous = jobs[0].job_id.partition("_")[0]
        while _has_jobs(folder):
            on_tick()
            time.sleep(_POLL_SECONDS)
    except BaseException:
        cancel_jobs(folder)
        raise

    # Without accounting Slurm forgets how a job ended, so the records are the only evidence.
    lost = ContractError("its Slurm job was cancelled, timed out or died: see slurm/ for its log")
    _fail(rounds[-1], folder, lost)


def _run_shard(folder: ResultFolder, gpus: int, tasks: list[Task]) -> None:
    try:
        require_usable_gpu(expected=gpus > 0)
        print(f"Running on {describe_device()}.")
    except InputError as error:
        _fail(tasks, folder, error)
        raise
    run_on_workers([tasks], folder, max(1, gpus))


def _fail(tasks: list[Task], folder: ResultFolder, error: Exception) -> None:
    for task in tasks:
        for cell in task.pending(folder):
            folder.write(unfinished(cell, error))


def cancel_jobs(folder: ResultFolder) -> None:
    """End the folder's jobs, which outlive a command that was killed or lost its terminal."""
    if (folder.path / "slurm").is_dir() and shutil.which("scancel"):
        cancelled = _slurm("scancel", f"--name={_job_name(folder)}").returncode == 0
        while cancelled and _has_jobs(folder):
            time.sleep(1)


def _job_name(folder: ResultFolder) -> str:
    return f"uvcg-{digest(str(folder.path.resolve()))[:12]}"


def _has_jobs(folder: ResultFolder) -> bool:
    listing = _slurm("squeue", "--all", "--noheader", f"--name={_job_name(folder)}")
    # A controller that does not answer just now has not thereby finished the jobs.
    return listing.returncode != 0 or bool(listing.stdout.strip())


def _slurm(*command: str) -> subprocess.CompletedProcess[bytes]:
    """Run a command on the user's own jobs, free of their default filters and prompts."""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run([*command, "--me"], capture_output=True, env=plain, check=False)
