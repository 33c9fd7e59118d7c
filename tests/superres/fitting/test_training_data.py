import numpy as np
import tifffile

from resmatch_jax.datasets.pairs import list_named_images
from resmatch_jax.superres.fitting.training_data import split_train_validation


def test_split_is_by_image_and_omits_test_directories(tmp_path):
    for name in ("a/train/1", "a/train/2", "a/val/3", "a/test/4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"{name}.tif", np.zeros((8, 8)))
    names = [[named.name for named, _ in split] for split in split_train_validation(list_named_images(tmp_path), 0.1)]
    assert names == [["a/train/1", "a/train/2"], ["a/val/3"]]
    names = [
        [named.name for named, _ in split]
        for split in split_train_validation(list_named_images(tmp_path / "a/train"), 0.1)
    ]
    assert names == [["1"], ["2"]]
