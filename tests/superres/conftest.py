import numpy as np
import pytest
import tifffile

import resmatch_jax
from resmatch_jax.optics.phantoms import generate_phantom_2d

TINY = {"widths": [16], "flow_width": 8, "patch": 16, "learning_rate": 0.01, "validations": 2}


@pytest.fixture(scope="session")
def shipped_model():
    return resmatch_jax.load()


@pytest.fixture(scope="session")
def truth():
    return 1000 * generate_phantom_2d(256, seed=5)


@pytest.fixture(scope="session")
def observed(truth):
    return resmatch_jax.simulate(truth, photons=20)


@pytest.fixture(scope="session")
def pairs_directory(tmp_path_factory):
    """Inputs of about 100 ± 4 at 0.065 µm, and targets in the thousands. Field 5 is for testing."""
    directory = tmp_path_factory.mktemp("pairs")
    for seed in range(6):
        target = 30_000 * generate_phantom_2d(256, seed=seed)
        images = {"target": target, "input": 96 + resmatch_jax.simulate(target, photons=20) / 700}
        for kind, image in images.items():
            path = directory / ("test" if seed == 5 else "train") / kind / f"field {seed}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels_per_um = 1 / (0.065 if kind == "input" else 0.0325)
            tifffile.imwrite(
                path, image.astype(np.float32), imagej=True, resolution=(pixels_per_um,) * 2, metadata={"unit": "um"}
            )
    return directory


@pytest.fixture(scope="session")
def train_tiny_model(pairs_directory):
    def train_model(out, **settings):
        return resmatch_jax.train(out, data=pairs_directory / "train", **TINY | settings)

    return train_model


@pytest.fixture(scope="session")
def run_directory(train_tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_tiny_model(directory, steps=400)
    return directory
