import io

import numpy as np
from PIL import Image as PillowImage

from resmatch_jax.data.image import Image
from resmatch_jax.superres.prediction.postprocessing import OutputBlock
from resmatch_jax.superres.prediction.preview import PANEL_SIZE, PreviewCollector


def test_tiled_result_is_aligned_with_input_in_overview_and_center():
    stack = np.random.default_rng(0).random((3, PANEL_SIZE, PANEL_SIZE), np.float32)
    collector = PreviewCollector(Image(stack, "ZYX"), scale=2)
    for z, plane in enumerate(stack.repeat(2, 1).repeat(2, 2)):
        for rows in (slice(0, 301), slice(301, 2 * PANEL_SIZE)):
            for kind in ("mean", "std"):
                collector.add_block(OutputBlock(kind, {"Z": z, "Y": rows, "X": slice(0, 2 * PANEL_SIZE)}, plane[rows]))
    preview = np.asarray(PillowImage.open(io.BytesIO(collector.encode_png())))
    for row in np.split(preview, 2):
        observed, std = row[-PANEL_SIZE:, :PANEL_SIZE], row[-PANEL_SIZE:, -PANEL_SIZE:]
        assert observed.std() > 50
        np.testing.assert_array_equal(std, observed)
