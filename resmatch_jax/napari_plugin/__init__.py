"""The napari plug-in. It uses only the names that `resmatch_jax` exports."""
