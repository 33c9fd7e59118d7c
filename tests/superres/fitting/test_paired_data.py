import numpy as np

from resmatch_jax.datasets.pairs import match_pairs
from resmatch_jax.superres.fitting.paired_data import PairedData
from resmatch_jax.superres.train import resolve_config
from tests.datasets.fakes import create_pair


def test_pairs_with_different_offsets_are_cropped_to_the_median():
    pairs = [create_pair(seed, 2, (offset, 0), size=96) for seed, offset in enumerate([-5, 0, 0, 3.5, -2, 4])]
    data = PairedData(match_pairs(*map(list, zip(*pairs, strict=True))), resolve_config(None, {}, None))
    assert data.metadata.offset == (0, 0)
    batch = data.make_batch_function(24, validation=False)(0, 0, range(40))
    for observed, target in zip(batch["observed"], batch["target"], strict=True):
        assert np.corrcoef(observed[6:18, 6:18].ravel(), target[12:36:2, 12:36:2].ravel())[0, 1] > 0.999
