"""A variant of ESRGAN (Wang et al. 2018): its generator and relativistic critic, with L1 in place of the VGG loss."""

import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import space_to_depth
from resmatch_jax.superres.methods.base import compute_weighted_mean
from resmatch_jax.superres.methods.regression import RegressionMethod, add_residual
from resmatch_jax.superres.methods.tiled import make_dummy_input

ADVERSARIAL_WEIGHT = 0.02


class DenseGenerator(nn.Module):
    """ESRGAN's generator, without its upsampling layers.

    Attributes:
        widths: the first entry is the channel count. The growth rate of a dense block is half of it.
        blocks: the number of residual units, each of three dense blocks.
        dtype: the dtype of the activations.
    """

    widths: tuple[int, ...] = (64,)
    blocks: int = 23
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, y: Float[Array, "n h w"]) -> Float[Array, "n h w"]:
        width = self.widths[0]

        def apply_dense_block(h: Array) -> Array:
            features = h
            for _ in range(4):
                growth = nn.leaky_relu(conv3x3(width // 2, dtype=self.dtype)(features), 0.2)
                features = jnp.concatenate([features, growth], axis=-1)
            return h + 0.2 * conv3x3(width, dtype=self.dtype)(features)

        h = stem = conv3x3(width, dtype=self.dtype)(y[..., None])
        for _ in range(self.blocks):
            h += 0.2 * apply_dense_block(apply_dense_block(apply_dense_block(h)))
        return add_residual(y, stem + conv3x3(width, dtype=self.dtype)(h))


class Critic(nn.Module):
    """A patch discriminator with one logit per 8×8 pixels. `width` is the channel count of its first layer."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "n h w"]) -> Float[Array, "n rows columns"]:
        h = x[..., None]
        for level in range(3):
            h = nn.leaky_relu(conv3x3(self.width * (level + 1))(space_to_depth(h, 2)), 0.2)
        return conv1x1(1)(h)[..., 0]


def compute_relativistic_loss(positive_logits: Array, negative_logits: Array) -> Array:
    """Compute the relativistic average GAN loss (Jolicoeur-Martineau 2018).

    Args:
        positive_logits: critic logits that should exceed the mean of `negative_logits`.
        negative_logits: critic logits that should be below the mean of `positive_logits`.

    Returns:
        The scalar mean of the two cross-entropies.
    """
    positive_loss = nn.softplus(negative_logits.mean() - positive_logits).mean()
    return (positive_loss + nn.softplus(negative_logits - positive_logits.mean()).mean()) / 2


class EsrganMethod(RegressionMethod):
    """Trains the generator and the critic with one loss. Each network's term stops the other's gradient."""

    cpu_batch_pixels = None  # the relativistic loss compares each example with the full batch

    @property
    def _critic(self) -> Critic:
        return Critic(self.network.widths[0])

    def init(self, key: PRNGKeyArray) -> PyTree:
        return {"generator": super().init(key), "critic": self._critic.init(key, make_dummy_input())["params"]}

    def predict_image(self, params: PyTree, y: Array, steps: int) -> Array:
        return self.apply_network(params["generator"], y)

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        def apply_critic(critic_params: PyTree, x: Array) -> Array:
            return self._critic.apply({"params": critic_params}, x * weight)  # type: ignore[return-value]

        critic_params = params["critic"]
        generated = self.predict_image(params, self.upsample_nearest(observed), 1)
        target_logits = apply_critic(critic_params, target)
        generated_logits = apply_critic(stop_gradient(critic_params), generated)
        terms = {
            "l1": compute_weighted_mean(jnp.abs(generated - target), weight).mean(),
            "generator": compute_relativistic_loss(generated_logits, stop_gradient(target_logits)),
            "critic": compute_relativistic_loss(target_logits, apply_critic(critic_params, stop_gradient(generated))),
        }
        return terms["l1"] + ADVERSARIAL_WEIGHT * (terms["generator"] + terms["critic"]), terms
