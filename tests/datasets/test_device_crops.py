import jax
import numpy as np
import pytest

from resmatch_jax.runtime import backend
from resmatch_jax.superres.train import load_training_data, resolve_config


@pytest.mark.parametrize("sizes", [None, [0.03, 0.065, 0.065, 0.15]], ids=["as they are", "zoomed"])
def test_device_crops_equal_host_crops(monkeypatch, sizes):
    rng = np.random.default_rng(0)
    # Smaller than a crop along one axis or both, and far larger.
    targets = [rng.random(shape, np.float32) for shape in [(40, 700), (90, 80), (64, 64), (600, 130), (330, 350)]]
    data = load_training_data(None, targets, None, resolve_config(None, {"input_pixel_size": sizes}, None), None, None)
    expected = data.make_batch_function(32, validation=False)(1, 2, range(96))

    monkeypatch.setattr(backend, "get_device_memory", lambda: 2**30)
    actual = data.make_batch_function(32, validation=False)(1, 2, range(96))
    assert isinstance(actual["specimen"], jax.Array) and not expected["weight"].all()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=2e-4 * np.ptp(values), err_msg=name)

    monkeypatch.setattr(backend, "get_device_memory", lambda: 2**20)
    np.testing.assert_equal(data.make_batch_function(32, validation=False)(1, 2, range(96)), expected)
