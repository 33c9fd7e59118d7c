"""In-memory prediction that reports its progress and can be cancelled, for interactive programs."""

from collections.abc import Generator
from typing import Any

from resmatch_jax.data.files import Source, open_image
from resmatch_jax.superres.model import Model, resolve_predict_options
from resmatch_jax.superres.result import Result


def predict_incrementally(model: Model, image: Source, **options: Any) -> Generator[float, None, Result]:
    """Compute the result of `Model.predict` one tile at a time. Closing the generator cancels the remaining tiles.

    Args:
        model: The model.
        image: A path, an array or an `Image`. `open_image` overrides axes and pixel sizes.
        **options: Fields of `PredictOptions`, such as `samples` and `psf_fwhm`.

    Yields:
        The completed fraction: 0 once the image is validated, and then increasing values up to 1.

    Returns:
        The result, as the value of `yield from` or of `StopIteration`.

    Raises:
        UserError: If the image is unreadable or does not match the model's training data.
    """
    settings, opened = resolve_predict_options(**options), open_image(image)
    model.validate_header(opened, settings)
    prediction_input = model.prepare_input(opened, settings)
    yield 0.0
    return (yield from model.predict_tiles(prediction_input, settings))
