"""What a run asks of a Slurm cluster. The command's help reads its defaults, without PyTorch."""

import shutil
from dataclasses import dataclass
from importlib.util import find_spec

from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted


@dataclass(frozen=True)
class Slurm:
    """The resources of each job. None leaves the choice to the cluster."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    jobs: int = 8
    """In each round. Tasks are dealt into shards, because arrays are limited to 1,001 jobs."""
    gpus: int = 1
    """A job runs one worker on each."""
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

    def submitit_parameters(self) -> dict[str, object]:
        """The same, as submitit's `SlurmExecutor` takes it."""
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
