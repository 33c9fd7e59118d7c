import itertools
from contextlib import closing

import jax
import numpy as np
import pytest

import resmatch_jax
from resmatch_jax.data.image import Image
from resmatch_jax.datasets.crops import PairCropSampler, stack_examples
from resmatch_jax.runtime.distributed import synchronize_errors
from resmatch_jax.superres.train import load_training_data, resolve_config
from resmatch_jax.training.loop import create_batch_iterator
from tests.datasets.fakes import create_pair
from tests.processes import run_on_hosts
from tests.published.fakes import write_subset

SETTINGS = {"patch": 16, "batch_size": 4}


def write_pairs(directory, extension="tif", count=4):
    """Write pairs with fractional offsets, padding and a hot pixel."""
    for index in range(count):
        observed, target = (1000 * image + 500 for image in create_pair(index, 2, (0.7 * index, -1.2), size=72))
        if index % 2 == 0:
            observed[:6], observed[40, 40], target[:, -14:] = 0, 60_000, 0
        for kind, pixels in (("input", observed), ("target", target)):
            resmatch_jax.write_image(directory / kind / f"{index}.{extension}", pixels, "YX", {})
    return directory


def load_data(directory, **settings):
    return load_training_data(None, None, directory, resolve_config(None, settings, None), None, None)


@pytest.mark.parametrize(("extension", "count"), [("tif", 4), ("zarr", 4), ("tif", 1)])
def test_streamed_crops_equal_crops_of_preloaded_planes(tmp_path, extension, count):
    write_pairs(tmp_path, extension, count)
    for cache_gigabytes, validation in ((0, False), (2e-5 * count, False), (None, False), (None, True)):
        data = load_data(tmp_path, cache_gigabytes=cache_gigabytes)
        planes, units = data._get_plane_pairs(validation), data.metadata.units
        preloaded = PairCropSampler(
            [units.input.normalize(plane.read_input_block().filled) for plane in planes],
            [units.target.normalize(plane.read_target_block().filled) for plane in planes],
            2,
            data.metadata.offset,
            patch_size=24,
            plane_offsets=[plane.offset for plane in planes],
            valid_masks=[plane.compute_valid_mask().reshape(-1, 2, 72, 2).all((1, 3)) for plane in planes],
        )
        pipeline = data.make_batch_function(24, validation)
        with closing(create_batch_iterator(lambda step, get=pipeline: get(1, step, range(16)), 5, 3)) as batches:
            actual = list(itertools.islice(batches, 3))
        np.testing.assert_equal(actual, [stack_examples(preloaded, 1, step, range(16)) for step in (5, 6, 7)])
        assert validation or not all(batch["weight"].all() for batch in actual)
        assert (pipeline.reader_thread_count == 1) == (cache_gigabytes is None and not validation)


@pytest.mark.parametrize("name", ["fast", "paper"])
def test_published_crops_do_not_depend_on_the_cache(tmp_path, name):
    subset = write_subset(tmp_path)
    cached, streamed = (
        load_data(subset, name=name, cache_gigabytes=size).make_batch_function(16, False) for size in (1, 0)
    )
    np.testing.assert_equal(cached(0, 0, range(8)), streamed(0, 0, range(8)))


def test_file_that_is_deleted_during_training_is_named(tmp_path):
    write_pairs(tmp_path, count=1)
    dataset = resmatch_jax.create_crop_dataset(tmp_path / "input", tmp_path / "target", cache_gigabytes=0, **SETTINGS)
    (tmp_path / "target/0.tif").unlink()
    with (
        closing(create_batch_iterator(dataset.__getitem__, 0, 2)) as batches,
        pytest.raises(resmatch_jax.UserError, match=r"0\.tif cannot be read"),
    ):
        next(batches)


def read_batch_on_host(directory):
    """Return the errors for three invalid directories, the names of the measured images, and the batch of step 3."""

    def create_dataset(name):
        with synchronize_errors():
            paths = (directory / name.format(host=jax.process_index()) / kind for kind in ("input", "target"))
            return resmatch_jax.create_crop_dataset(*paths, cache_gigabytes=0, **SETTINGS)

    errors, names, read = [], set(), Image.read
    for name in ("missing{host}", "unequal{host}", "invalid"):
        with pytest.raises(resmatch_jax.UserError) as error:
            create_dataset(name)
        errors.append(str(error.value))
    Image.read = lambda image, **index: names.add(image.name) or read(image, **index)
    dataset = create_dataset("valid")
    return errors, sorted(names), dataset[3]


def test_hosts_read_disjoint_shards_and_share_their_errors(tmp_path):
    for name, count in {"valid": 3, "missing0": 1, "unequal0": 1, "unequal1": 2, "invalid": 2}.items():
        write_pairs(tmp_path / name, count=count)
    resmatch_jax.write_image(tmp_path / "invalid/target/1.tif", create_pair(9, size=72)[1], "YX", {})
    errors, names, batches = zip(*(host.value for host in run_on_hosts(read_batch_on_host, tmp_path)), strict=True)
    for missing, unequal, invalid in errors:
        assert "missing1" in missing and "hosts differ" in unequal and "same field" in invalid
    assert names == (["0", "2"], ["1"])
    expected = resmatch_jax.create_crop_dataset(tmp_path / "valid/input", tmp_path / "valid/target", **SETTINGS)[3]
    np.testing.assert_equal(jax.tree.map(lambda *shards: np.concatenate(shards), *batches), expected)
