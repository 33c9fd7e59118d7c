import shutil
import threading
from contextlib import closing
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from flax import traverse_util

from resmatch_jax.errors import UserError
from resmatch_jax.training.checkpoints import Checkpoints, flatten_state
from resmatch_jax.training.config import TrainingConfig
from resmatch_jax.training.step import create_train_state

STORED = Path(__file__).parents[1] / "superres/stored"
PARAMS = {"layer": {"kernel": np.zeros((4, 4), np.float32), "bias": np.zeros(4, np.float32)}}


def create_random_state(step, params=PARAMS, optimizer="muon"):
    shapes = jax.eval_shape(lambda: create_train_state(params, TrainingConfig(optimizer=optimizer)))
    rng = np.random.default_rng(step)
    state = jax.tree.map(lambda leaf: np.asarray(100 * rng.random(leaf.shape), leaf.dtype), shapes)
    return state._replace(step=np.array(step, np.int32))


def save_state(directory, state):
    with closing(Checkpoints(directory)) as checkpoints:
        checkpoints.save(state, 1.5, lambda: None)
        checkpoints.wait_until_saved()


def restore_state(directory, template):
    with closing(Checkpoints(directory)) as checkpoints:
        return checkpoints.restore(template)


def test_state_is_restored_by_key_after_optimizer_chain_is_reordered(tmp_path):
    def reorder(state):
        return state._replace(optimizer=(state.optimizer[1], state.optimizer[0]))

    state = create_random_state(1)
    assert {"step", "params.layer.kernel", "ema.layer.bias"} < set(flatten_state(state))
    state = state._replace(optimizer=({"scale": np.ones(2)}, state.optimizer[1]))
    save_state(tmp_path, state)
    restored, seconds = restore_state(tmp_path, jax.tree.map(np.zeros_like, reorder(state)))
    chex.assert_trees_all_equal(restored, reorder(state))
    assert seconds == 1.5


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_positional_checkpoint_is_migrated(tmp_path, version):
    run = shutil.copytree(STORED / version / "run", tmp_path / "run")
    with np.load(run / "weights.npz") as archive:
        weights = traverse_util.unflatten_dict(dict(archive), sep="/")
    state, seconds = restore_state(run, create_random_state(0, weights, "adam"))
    assert state.step == state.optimizer[1][0].count == 40 and seconds > 0
    chex.assert_trees_all_equal(state.ema, weights)
    assert min(leaf.min() for leaf in jax.tree.leaves(state.optimizer[1][0].nu)) >= 0


def test_save_returns_before_checkpoint_and_callback_are_complete(tmp_path):
    release, committed = threading.Event(), []
    with closing(Checkpoints(tmp_path)) as checkpoints:
        checkpoints.save(
            create_random_state(1),
            0,
            lambda: committed.append(release.wait(60) and (tmp_path / "checkpoints/1").exists()),
        )
        release.set()
    assert committed == [True]


def test_checkpoint_of_other_network_is_rejected(tmp_path):
    save_state(tmp_path, create_random_state(1))
    params = {"layer": PARAMS["layer"] | {"bias": np.zeros(5, np.float32)}}
    with pytest.raises(UserError, match=r"ema\.layer\.bias is \(4,\), expected \(5,\).*another --out"):
        restore_state(tmp_path, create_random_state(0, params))


def test_deleting_corrupt_checkpoint_restores_previous_one(tmp_path):
    for step in (1, 2):
        save_state(tmp_path, create_random_state(step))
    for path in (tmp_path / "checkpoints/2").rglob("d/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match=r"2: the checkpoint cannot be read(?s:.*)Delete that directory"):
        restore_state(tmp_path, create_random_state(0))
    shutil.rmtree(tmp_path / "checkpoints/2")
    chex.assert_trees_all_equal(restore_state(tmp_path, create_random_state(0))[0], create_random_state(1))
