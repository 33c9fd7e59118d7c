"""Runs a function in real processes: any number of hosts on loopback, each with any number of CPU devices."""

import multiprocessing
import os
import pickle
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

from resmatch_jax.errors import Interrupted, UserError

# Imports take longer than most jobs, so the fork server performs them once. It never initializes a JAX backend.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["resmatch_jax.superres.train", "resmatch_jax.superres.predict", "pytest"])
TIMEOUT_SECONDS = 900


class ProcessResult(NamedTuple):
    status: int  # the command line's exit status, or minus the number of a fatal signal
    value: object = None  # the return value or the error message


def _run_host(function, arguments, device_count, environment, result_path):
    import jax

    from resmatch_jax.runtime.compilation import enable_compilation_cache
    from resmatch_jax.runtime.distributed import connect_hosts

    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", device_count)
    enable_compilation_cache()  # most processes compile the same programs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    connect_hosts()
    try:
        result = ProcessResult(0, function(*arguments))
    except UserError as error:
        result = ProcessResult(2, str(error))
    except Interrupted as interrupt:
        result = ProcessResult(interrupt.exit_status, str(interrupt))
    result_path.write_bytes(pickle.dumps(tuple(result)))
    jax.distributed.shutdown()


def _create_environments(host_count):
    if host_count == 1:
        return [{"RESMATCH_DISTRIBUTED": "0"}]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": str(host_count), "RESMATCH_DISTRIBUTED": ""}
    return [shared | {"JAX_PROCESS_ID": str(host)} for host in range(host_count)]


def run_on_hosts(function, *arguments, host_count=2, device_count=1):
    """Return the `ProcessResult` of `function(*arguments)` on each host."""
    with tempfile.TemporaryDirectory() as directory:
        result_paths = [Path(directory, str(host)) for host in range(host_count)]
        processes = [
            CONTEXT.Process(target=_run_host, args=(function, arguments, device_count, environment, result_path))
            for environment, result_path in zip(_create_environments(host_count), result_paths, strict=True)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(TIMEOUT_SECONDS)
                assert process.exitcode is not None, "a host timed out"
        finally:
            for process in processes:
                process.kill()
        return [
            ProcessResult(*pickle.loads(result_path.read_bytes()))
            if process.exitcode == 0
            else ProcessResult(process.exitcode)
            for process, result_path in zip(processes, result_paths, strict=True)
        ]


def run_in_process(function, *arguments, device_count=1):
    """Return the `ProcessResult` of `function(*arguments)` in one new process."""
    return run_on_hosts(function, *arguments, host_count=1, device_count=device_count)[0]
