"""The work that the plug-in does in a background thread."""

import logging
import math
from collections.abc import Generator
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

import psutil

import resmatch_jax


class Restoration(NamedTuple):
    """A result, with the model that computed it and the warnings that it logged."""

    result: "resmatch_jax.Result"
    model: "resmatch_jax.Model"
    warnings: list[str]


class ComputationError(Exception):
    """Wraps a `RuntimeError`, such as JAX's, after which napari's worker would end without emitting any signal."""


def restore_image(
    image: "resmatch_jax.Image", model_name: str, previous_model: "resmatch_jax.Model | None", **options: Any
) -> Generator[float, None, Restoration]:
    """Load a model and restore `image`, yielding the completed fraction.

    Args:
        image: The input.
        model_name: The name or the directory of the model.
        previous_model: If it equals that model it is used instead, since it holds the compiled programs.
        **options: The options of `predict_incrementally`, including `samples`.
    """
    logger, handler = logging.getLogger("resmatch_jax"), BufferingHandler(capacity=1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        model = resmatch_jax.load(model_name)
        if previous_model and (previous_model.name, previous_model.fingerprint) == (model.name, model.fingerprint):
            model = previous_model
        _validate_memory(image, model.description.scale, options["samples"])
        result = yield from resmatch_jax.predict_incrementally(model, image, **options)
    except RuntimeError as error:
        raise ComputationError(error) from error
    finally:
        logger.removeHandler(handler)
    return Restoration(result, model, [record.getMessage() for record in handler.buffer])


def _validate_memory(image: "resmatch_jax.Image", scale: int, sample_count: int) -> None:
    required_bytes = 4 * (2 + sample_count) * scale**2 * math.prod(image.shape)
    if required_bytes > (available_bytes := psutil.virtual_memory().available):
        raise resmatch_jax.UserError(
            f"{image.source} needs {required_bytes / 2**30:.1f} GB for its results, and {available_bytes / 2**30:.1f} "
            "GB of memory are available. Reduce Samples, or use `resmatch predict`, which streams results to files."
        )
