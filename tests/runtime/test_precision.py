from types import SimpleNamespace

import jax
import pytest

from resmatch_jax.runtime.precision import resolve_compute_dtype


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("cpu", "", "float32"),
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_auto_precision_follows_hardware_support(monkeypatch, platform, capability, dtype):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert resolve_compute_dtype() == dtype
