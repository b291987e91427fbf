"""Running cells as a Slurm job array, through submitit.

The command's help reads `Slurm`'s defaults, so this module must stay quick to import.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from uvcg.harness.util.errors import ContractError, InputError
from uvcg.harness.util.files import digest
from uvcg.harness.util.wording import counted

Work = TypeVar("Work")

_POLL_SECONDS = 5
_COMMAND_SECONDS = 60
# A controller that restarts is silent for a while, and has not thereby lost the jobs.
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Slurm:
    """The resources of each job. None leaves the choice to the cluster."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    jobs: int = 8
    """How many jobs share the cells. Slurm limits an array to 1,001."""
    gpus: int = 1
    """A job runs one worker on each GPU."""
    gpu_type: str | None = None
    cpus: int = 4
    memory_gb: int | None = None
    minutes: int = 240

    def check(self) -> None:
        """Raise `InputError` unless jobs can be submitted from here."""
        if self.gpu_type and not self.gpus:
            raise InputError("--gpu-type is of no use with --gpus 0: drop one of them")
        if find_spec("submitit") is None:
            raise InputError("--slurm needs submitit: install uvcg with its `slurm` extra")
        if not shutil.which("sbatch"):
            raise InputError("--slurm finds no sbatch: run it on the cluster's login node")
        if failure := _slurm("squeue")[1]:
            raise InputError(f"--slurm cannot follow its jobs, as {failure}: check the cluster")

    def submitit_parameters(self) -> dict[str, object]:
        """These resources, as submitit's `SlurmExecutor` takes it."""
        gres = ":".join(filter(None, ("gpu", self.gpu_type, str(self.gpus))))
        return {
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "gres": gres if self.gpus else None,
            "cpus_per_task": self.cpus,
            # From Slurm 22.05 to 23.02, srun does not inherit this from sbatch.
            "srun_args": [f"--cpus-per-task={self.cpus}"],
            "mem": f"{self.memory_gb}G" if self.memory_gb else None,
            "time": self.minutes,
        }

    def __str__(self) -> str:
        gpus = counted(self.gpus, f"{self.gpu_type} GPU" if self.gpu_type else "GPU")
        return f"Slurm, with {gpus} and {counted(self.cpus, 'core')} for each job"


def run_on_slurm(
    run_shard: Callable[[Work], None],
    shards: list[Work],
    folder: Path,
    slurm: Slurm,
    on_tick: Callable[[], None],
) -> None:
    """Submit a job that calls `run_shard` for each shard, and wait for them all.

    Args:
        folder: The result folder, which names the jobs and gets their logs.
        on_tick: Called every few seconds while they run.
    """
    import submitit

    executor = submitit.SlurmExecutor(folder / "slurm")
    executor.update_parameters(job_name=_job_name(folder), **slurm.submitit_parameters())
    try:
        executor.map_array(run_shard, shards)
        _wait_for_jobs(folder, on_tick)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    except ContractError:
        raise  # Only `squeue` has failed, and the jobs may yet finish their work.
    except BaseException:
        cancel_jobs(folder)
        raise


def cancel_jobs(folder: Path) -> None:
    """End a result folder's jobs, which outlive a command that was killed or lost its terminal."""
    if (folder / "slurm").is_dir() and shutil.which("scancel"):
        _, failure = _slurm("scancel", f"--name={_job_name(folder)}")
        if not failure:
            _wait_for_jobs(folder)


def _wait_for_jobs(folder: Path, on_tick: Callable[[], None] = lambda: None) -> None:
    answered = time.monotonic()
    while True:
        jobs, failure = _slurm("squeue", "--all", "--noheader", f"--name={_job_name(folder)}")
        if not failure:
            if not jobs:
                return
            answered = time.monotonic()
        elif time.monotonic() - answered > _PATIENCE_SECONDS:
            raise ContractError(
                f"{failure}, and has for {_PATIENCE_SECONDS // 60} minutes. The jobs may still be "
                "running: follow them with `uvcg status`, and then repeat the command"
            )
        on_tick()
        time.sleep(_POLL_SECONDS)


def _job_name(folder: Path) -> str:
    return f"uvcg-{digest(str(folder.resolve()))[:12]}"


def _slurm(program: str, *options: str) -> tuple[str, str | None]:
    """Run a Slurm command on the user's own jobs. Returns its output, and how it failed if so."""
    # These variables hold the user's default filters and prompts.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    command = [program, *options, "--me"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=plain, timeout=_COMMAND_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", f"{program} fails ({error})"
    reason = " ".join(done.stderr.split()) or f"status {done.returncode}"
    return done.stdout.strip(), f"{program} fails ({reason})" if done.returncode else None
