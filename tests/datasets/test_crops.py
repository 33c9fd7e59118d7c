import numpy as np

from resmatch_jax.datasets.crops import PairCropSampler, TargetCropSampler, stack_examples
from tests.datasets.fakes import create_pair


def test_padding_has_no_weight():
    observed, target = np.ones((40, 200), "f4"), np.ones((80, 400), "f4")
    paired = stack_examples(PairCropSampler([observed], [target], 2, (0, 0), patch_size=128), 0, 0, range(16))
    unpaired = TargetCropSampler([target], 2, 128, 4, lambda *_: 1.0)
    unpaired = stack_examples(lambda rng: unpaired.extract_crop(unpaired.sample_crop_spec(rng)), 0, 0, range(16))
    for batch in (paired, unpaired):
        assert (batch["weight"].sum((1, 2)) == 40 * 128).all()


def test_an_example_depends_on_seed_step_and_row_alone():
    crops = PairCropSampler(*([image] for image in create_pair(0)), 2, (0, 0), patch_size=16)
    full_batch = stack_examples(crops, 1, 7, range(4))["target"]
    np.testing.assert_array_equal(stack_examples(crops, 1, 7, range(2, 4))["target"], full_batch[2:])
    assert not np.array_equal(stack_examples(crops, 1, 8, range(4))["target"], full_batch)
