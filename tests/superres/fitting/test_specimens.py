import numpy as np
import pytest

from resmatch_jax.superres.train import load_training_data, resolve_config


def test_zero_border_changes_no_statistic_and_has_no_loss_weight(truth):
    target = (truth + np.random.default_rng(0).normal(2000, 5, truth.shape)).astype("f4")
    config = resolve_config(None, {"augment": False}, None)
    clean, padded = (
        load_training_data(None, [image, image], None, config, None, None).make_batch_function(160, False)(0, 0, [0])
        for image in (target, np.pad(target, 24))
    )
    assert padded["mean"] == pytest.approx(clean["mean"], rel=0.05)
    assert padded["dark_level"] == pytest.approx(clean["dark_level"], abs=0.02)
    assert padded["specimen"].max() == pytest.approx(clean["specimen"].max(), rel=0.05)
    assert not padded["weight"][0, :12].any() and padded["weight"][0, 16:136, 16:136].all()
