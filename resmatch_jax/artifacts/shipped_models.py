"""The models that the package contains."""

from resmatch_jax.artifacts.model_directory import SHIPPED_MODELS_DIRECTORY


def list_shipped_models() -> list[str]:
    """Return the names of the shipped models in alphabetical order. `load` accepts each."""
    return sorted(path.parent.name for path in SHIPPED_MODELS_DIRECTORY.glob("*/model.json"))
