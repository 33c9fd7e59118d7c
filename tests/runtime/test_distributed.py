"""Cluster settings from the environment. `jax.distributed.initialize` is mocked, so no cluster is contacted."""

import os

import jax
import pytest

from resmatch_jax.errors import UserError
from resmatch_jax.runtime.distributed import connect_hosts

EXPLICIT = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1234", "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"}
SRUN = {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": "2", "CUDA_VISIBLE_DEVICES": "4,5,6"}


@pytest.fixture
def record_initialize_calls(monkeypatch):
    def record_initialize_calls(environment, *arguments):
        calls = []
        monkeypatch.setattr(os, "environ", environment)
        monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: calls.append(settings))
        connect_hosts(*arguments)
        return calls

    return record_initialize_calls


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "8", "SLURM_JOB_NUM_NODES": "2"},  # a batch script, outside srun
        {"SLURM_STEP_NUM_NODES": "1", "SLURM_ARRAY_TASK_ID": "3"},
        SRUN | {"RESMATCH_DISTRIBUTED": "0"},
    ],
)
def test_single_host_does_not_initialize(record_initialize_calls, environment):
    assert record_initialize_calls(environment) == []


def test_explicit_hosts_disable_cluster_detection(record_initialize_calls):
    [settings] = record_initialize_calls(EXPLICIT)
    assert record_initialize_calls({}, "127.0.0.1:1234", 2, 1) == [settings]
    assert settings["cluster_detection_method"] == "deactivate"
    assert settings["coordinator_bind_address"] == "127.0.0.1:1234"


def test_single_task_per_node_gets_all_gpus(record_initialize_calls):
    assert record_initialize_calls(SRUN) == [{"cluster_detection_method": "slurm", "local_device_ids": [0, 1, 2]}]
    assert record_initialize_calls(SRUN | {"SLURM_STEP_NUM_TASKS": "6"})[0]["local_device_ids"] is None
    assert record_initialize_calls({"RESMATCH_DISTRIBUTED": "1"}) == [{}]


@pytest.mark.parametrize("change", [{"JAX_PROCESS_ID": "2"}, {"JAX_NUM_PROCESSES": ""}, {"RESMATCH_DISTRIBUTED": "y"}])
def test_invalid_environment_variable_is_named(record_initialize_calls, change):
    with pytest.raises(UserError, match=next(iter(change))):
        record_initialize_calls(EXPLICIT | change)
