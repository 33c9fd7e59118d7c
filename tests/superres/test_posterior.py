from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import resmatch_jax
from resmatch_jax import sample_posterior

KEY = jax.random.key(0)


def assert_moments_equal(posterior, result):
    for name in ("mean", "std"):
        np.testing.assert_allclose(getattr(posterior, name), getattr(result, name), atol=1e-3 * np.ptp(result.mean))


def test_jitted_batch_equals_predict(shipped_model, observed):
    images = np.stack([observed[:37, :50], 100 + observed[60:97, :50] / 7])
    sample_batch = jax.jit(jax.vmap(lambda *arguments: sample_posterior(*arguments, 2, 1), (None, 0, 0)))
    batch = sample_batch(shipped_model, jax.random.split(KEY), images)
    assert batch.samples.shape == (2, 2, 74, 100)
    for index, image in enumerate(images):
        assert_moments_equal(jax.tree.map(lambda x, index=index: x[index], batch), shipped_model.predict(image))


def test_stored_model_with_channel_standardization_equals_predict(observed):
    model = resmatch_jax.load(Path(__file__).parent / "stored/version-2/run")
    assert_moments_equal(jax.jit(sample_posterior)(model, KEY, observed), model.predict(observed))


def test_gradient_of_the_total_intensity_is_one_per_result_pixel(shipped_model, observed):
    gradient = jax.jit(jax.grad(lambda x: sample_posterior(shipped_model, KEY, x, 0).mean.sum()))(observed[:32, :32])
    assert gradient.sum() == pytest.approx(64 * 64, rel=1e-3)  # equivariance to an offset


def test_exported_and_sharded_programs_give_the_same_samples(run_directory, pairs_directory):
    model = resmatch_jax.load(run_directory)
    image = resmatch_jax.open_image(pairs_directory / "test/input/field 5.tif").read()[:16, :16]
    exported = jax.export.export(jax.jit(sample_posterior))(model, KEY, image)
    expected = jax.export.deserialize(exported.serialize()).call(model, KEY, image)
    assert_moments_equal(expected, model.predict(image, allow_mismatch=True))

    mesh = jax.make_mesh((1,), ("batch",), (jax.sharding.AxisType.Auto,))
    sample_batch = jax.vmap(lambda x: sample_posterior(model, KEY, x).samples)
    sharded = jax.shard_map(sample_batch, mesh=mesh, in_specs=PartitionSpec("batch"), out_specs=PartitionSpec("batch"))
    np.testing.assert_allclose(jax.jit(sharded)(image[None])[0], expected.samples, atol=1e-4 * np.ptp(expected.samples))


def test_invalid_arguments_are_rejected(shipped_model, observed):
    for arguments, message in [
        ((observed[None],), "jax.vmap"),
        ((observed, -1), "samples"),
        ((observed, 1, 4, "rk4"), "euler, heun"),
    ]:
        with pytest.raises(resmatch_jax.UserError, match=message):
            sample_posterior(shipped_model, KEY, *arguments)
