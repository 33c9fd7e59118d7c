import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import resmatch_jax
from resmatch_jax.superres.methods import registry


class PixelNetwork(nn.Module):
    @nn.compact
    def __call__(self, t, x_t, observed):
        features = jnp.stack([x_t, observed, jnp.broadcast_to(t[:, None, None], x_t.shape)], axis=-1)
        return nn.Dense(1)(features)[..., 0]


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    registry._load_plugins.cache_clear()


def test_registered_network_trains_and_its_model_names_no_code(truth, observed, tmp_path):
    resmatch_jax.register_network("pixel", PixelNetwork())
    settings = {"name": "pixel", "patch": 16, "steps": 2, "optimizer": "adam", "calibration_crops": 0, "validations": 1}
    model = resmatch_jax.train(tmp_path, target=truth, **settings)
    assert set(model.params) == {"Dense_0"}
    assert np.isfinite(resmatch_jax.load(tmp_path).predict(observed[:20, :20], moment_samples=2).std).all()

    del registry._entries["pixel"]
    with pytest.raises(resmatch_jax.UserError, match=r"'pixel' is not registered.*register_network"):
        resmatch_jax.load(tmp_path).predict(observed)


def test_installed_package_registers_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_plugin.py").write_text(
        "import flax.linen, resmatch_jax\ndef register(): resmatch_jax.register_network('mine', flax.linen.Dense(1))"
    )
    (tmp_path / "my_plugin-1.dist-info").mkdir()
    (tmp_path / "my_plugin-1.dist-info/METADATA").write_text("Name: my_plugin\nVersion: 1")
    (tmp_path / "my_plugin-1.dist-info/entry_points.txt").write_text(
        "[resmatch_jax.plugins]\nmine = my_plugin:register"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.get_method_entry("mine").preset == "paper"


def test_invalid_names_and_modules_are_rejected():
    with pytest.raises(resmatch_jax.UserError, match="built-in"):
        resmatch_jax.register_network("fast", PixelNetwork())
    with pytest.raises(resmatch_jax.UserError, match="requires an instance"):
        resmatch_jax.register_network("pixel", PixelNetwork)
    with pytest.raises(resmatch_jax.UserError, match="Did you mean 'paper'"):
        registry.get_method_entry("papre")
