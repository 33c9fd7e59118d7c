import numpy as np
import pytest

from resmatch_jax.data.image import Image
from resmatch_jax.preprocessing.intensity import Normalization
from resmatch_jax.superres.config import NetworkConfig, PredictOptions
from resmatch_jax.superres.metadata import FixedNormalization, ModelMetadata
from resmatch_jax.superres.methods.paper import PaperMethod
from resmatch_jax.superres.model import Model
from tests.superres.helpers import write_tiff


def whiten_samples(result):
    return ((result.samples - result.mean) / result.std).ravel()


def test_unrelated_images_have_independent_sampling_noise(shipped_model, observed):
    first, second = (shipped_model.predict(image, samples=2) for image in (observed, observed[::-1, ::-1]))
    assert abs(np.corrcoef(whiten_samples(first), whiten_samples(second))[0, 1]) < 0.1


def test_path_and_array_give_equal_samples(tmp_path, shipped_model, observed):
    expected = shipped_model.predict(observed, samples=2)
    actual = shipped_model.predict(write_tiff(tmp_path / "a.tif", observed), samples=2)
    np.testing.assert_array_equal(actual.samples, expected.samples)


def test_selected_channel_equals_same_channel_of_full_result(shipped_model, observed):
    image = np.stack([observed, 3 * observed.T])
    full, selected = (shipped_model.predict(image, "CYX", samples=2, channel=channel) for channel in (None, 1))
    assert selected.axes == "CYX"
    np.testing.assert_array_equal(selected.samples, full.samples[:, 1:])


def test_advancing_to_next_image_cancels_remaining_tiles(shipped_model, observed, monkeypatch):
    images, options = [Image(np.stack([observed] * count), "TYX") for count in (100, 1)], PredictOptions()
    inputs = [(index, shipped_model.prepare_input(image, options)) for index, image in enumerate(images)]
    frames, read_image = set(), Image.read
    monkeypatch.setattr(Image, "read", lambda image, **index: frames.add(index["T"]) or read_image(image, **index))
    results = shipped_model.create_predictor(images, options).predict_blocks(inputs)
    next(results)
    label, blocks = next(results)
    means = [block.pixels for block in blocks if block.kind == "mean"]
    assert label == 1 and np.mean(means) == pytest.approx(observed.mean(), rel=0.05)
    assert len(frames) < 50


def test_imported_weights_see_the_authors_edge_windows(monkeypatch):
    # After one Euler step, every pixel of a tile equals the mean of the tile's input window.
    monkeypatch.setattr(PaperMethod, "apply_network", lambda self, params, t, x_t, y: y.mean() - x_t)
    units = FixedNormalization(Normalization(0, 1), Normalization(0, 1), (0, 0), (1, 1))
    model = Model(ModelMetadata(NetworkConfig("paper", sampling_steps=1), 2, units=units, is_imported=True), {})
    observed = np.random.default_rng(0).normal(size=(30, 90))
    padded = np.pad(observed.repeat(2, 0).repeat(2, 1), ((0, 68), (0, 12)), "reflect")
    expected = np.repeat([padded[:, left : left + 128].mean() for left in (0, 32, 64)], 64)[:180]
    np.testing.assert_allclose(model.predict(observed, moment_samples=2).mean, np.tile(expected, (60, 1)), atol=1e-5)
