"""Slurm job arrays, through submitit. A task that nears its time limit saves a checkpoint and is requeued."""

import os
import shutil
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import submitit
from msgspec import Meta

from resmatch_jax.errors import Interrupted, UserError
from resmatch_jax.runtime.signals import install_signal_handler, raise_on_sigterm
from resmatch_jax.storage.paths import is_remote
from resmatch_jax.training.config import PositiveInt

# These values are written into a shell script, where a line break would start a command.
Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+\Z")]
Option = Annotated[str, Meta(pattern=r"^--[a-z][a-z-]*(=[^\x00-\x1f]+)?\Z")]

_MAX_REQUEUES = 100  # after timeouts; preemptions are not counted


@dataclass(frozen=True)
class SlurmConfig:
    """The `slurm` section of a sweep file: the resources of each trial.

    Attributes:
        minutes: The time limit of one allocation.
        cpus: The number of CPUs.
        gpus: The number of GPUs.
        memory_gb: The memory, or None for the cluster's default.
        partition: The partition, or None for the cluster's default.
        account: The account, or None for the cluster's default.
        parallel: The maximum number of concurrent trials.
        warning_seconds: The time before the limit at which a trial is signalled to save.
        options: Additional options of `sbatch`, such as "--qos=low".
    """

    minutes: PositiveInt = 60
    cpus: PositiveInt = 4
    gpus: Annotated[int, Meta(ge=0)] = 0
    memory_gb: PositiveInt | None = 16
    partition: Line | None = None
    account: Line | int | None = None
    parallel: PositiveInt = 64
    warning_seconds: PositiveInt = 120
    options: tuple[Option, ...] = ()

    def __post_init__(self) -> None:
        # Slurm may send the signal a minute early, and the trial needs time to start.
        if 60 * self.minutes < self.warning_seconds + 120:
            raise ValueError("`minutes` must exceed `warning_seconds` by at least 2 minutes")


class _RequeueingRunner(submitit.helpers.Checkpointable):
    def __call__(self, task: Callable[[], object]) -> None:
        """Stop `task` on Slurm's warning signal, so that it saves before submitit's handler requeues it."""
        warning_signal = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue_handler, received = signal.getsignal(warning_signal), []

        def terminate_task(number: int) -> None:
            received.append(number)
            signal.raise_signal(signal.SIGTERM)

        try:
            with raise_on_sigterm(), install_signal_handler([warning_signal], terminate_task):
                task()
        except Interrupted as interrupt:
            print(interrupt, flush=True)
            if received and callable(requeue_handler):
                requeue_handler(warning_signal, None)
            raise SystemExit(interrupt.exit_status) from None


def submit_job_array(
    tasks: Sequence[Callable[[], object]], config: SlurmConfig, log_directory: Path
) -> tuple[str, ...]:
    """Submit one array task for each of the picklable `tasks`, and return their job IDs."""
    if is_remote(log_directory) or any(
        character in "%\\" or character < " " for character in os.path.abspath(log_directory)
    ):
        raise UserError(f"{log_directory}: Slurm cannot log there. Specify an --out on a disk, without % or \\.")
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise UserError("sbatch or srun is not on the PATH. Submit from a Slurm login node, or omit --slurm.")
    options: dict[str, Any] = {"requeue": True}
    for name, _, value in (option.removeprefix("--").partition("=") for option in config.options):
        options[name] = value or True
    executor = submitit.SlurmExecutor(log_directory, max_num_timeout=_MAX_REQUEUES)
    executor.update_parameters(
        job_name="resmatch-sweep",
        time=config.minutes,
        cpus_per_task=config.cpus,
        gres=f"gpu:{config.gpus}" if config.gpus else None,
        mem=config.memory_gb and f"{config.memory_gb}G",
        partition=config.partition,
        account=config.account,
        array_parallelism=config.parallel,
        signal_delay_s=config.warning_seconds,
        stderr_to_stdout=True,
        wckey=None,  # a cluster that validates workload keys would reject submitit's default
        srun_args=[f"--cpus-per-task={config.cpus}"],  # Slurm 22.05 does not inherit it from sbatch
        additional_parameters=options,
    )
    try:
        return tuple(job.job_id for job in executor.map_array(_RequeueingRunner(), tasks))
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm rejected the sweep: {str(error).strip()}. Correct its 'slurm:' section.") from error
