import numpy as np
import pytest

from resmatch_jax.data.image import Image
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.superres.prediction import postprocessing
from resmatch_jax.superres.prediction.postprocessing import OutputBlock, match_mean_intensity


def test_mean_intensity_is_matched_equally_in_memory_and_on_disk(monkeypatch):
    rng = np.random.default_rng(0)
    image = Image(rng.normal(100, 10, (8, 24)), "YX")
    blocks = [
        OutputBlock(kind, {"X": slice(left, left + 8)}, rng.normal(90, 10, (12, 12)).astype("f4")[2:10, 2:10])
        for left in (0, 8, 16)
        for kind in ("mean", "std", "samples")
    ]
    in_memory = list(match_mean_intensity(iter(blocks), image, {}, measure_channels(image)[0], 1))
    assert [block[:2] for block in in_memory] == [block[:2] for block in blocks]
    assert np.mean([block.pixels for block in in_memory[::3]]) == pytest.approx(image.read().mean())
    np.testing.assert_equal(in_memory[1::3], blocks[1::3])

    monkeypatch.setattr(postprocessing, "_MAX_BUFFER_BYTES", 2 * blocks[0].pixels.nbytes)
    np.testing.assert_equal(
        list(match_mean_intensity(iter(blocks), image, {}, measure_channels(image)[0], 1)), in_memory
    )
