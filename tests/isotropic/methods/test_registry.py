import jax

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.methods.registry import create_method


def test_microfm_preset_has_published_parameter_count():
    method = create_method(resolve_config("microfm", {}))
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(method.init, jax.random.key(0))))
    assert parameter_count == 2_423_617 + 289  # NCSN++ with two inputs, and one more output for σ
