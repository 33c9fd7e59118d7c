import numpy as np
import pytest

import resmatch_jax


def test_result_equals_predict_and_progress_reaches_one(observed):
    model, stack = resmatch_jax.load("widefield-2x"), np.stack([observed[:32, :32], observed[32:64, :32]])
    generator, fractions = resmatch_jax.predict_incrementally(model, resmatch_jax.Image(stack, "ZYX"), samples=1), []
    with pytest.raises(StopIteration) as stop:
        while True:
            fractions.append(next(generator))
    np.testing.assert_allclose(fractions, np.linspace(0, 1, 7))
    expected = model.predict(stack, "ZYX", samples=1)
    for name in ("mean", "std", "samples"):
        np.testing.assert_array_equal(getattr(stop.value.value, name), getattr(expected, name))


def test_image_is_validated_before_the_first_yield(observed):
    image = resmatch_jax.open_image(observed, pixel_size=2)
    with pytest.raises(resmatch_jax.UserError, match="pixel size"):
        next(resmatch_jax.predict_incrementally(resmatch_jax.load("widefield-2x"), image))
