"""The authors' subsets as the TFDS dataset `resmatching_biosr`, in ArrayRecord format. TensorFlow is not required."""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import grain
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils, tqdm_utils

from resmatch_jax.errors import UserError
from resmatch_jax.published.downloads import download
from resmatch_jax.published.subsets import SUBSETS
from resmatch_jax.published.two_plane import SPLIT_BY_DIRECTORY, read_two_plane_images
from resmatch_jax.storage.locks import lock_directory
from resmatch_jax.storage.paths import PathLike


class ResmatchingBiosr(tfds.core.GeneratorBasedBuilder):
    """A builder with one config per subset, and one split per directory of two-plane files."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in SUBSETS]

    def __init__(self, *, file_format: str = "array_record", **options: Any) -> None:
        # TFDS's bucket does not hold this dataset, and querying it stalls an offline machine. There is no public API.
        gcs_utils._is_gcs_disabled = True
        super().__init__(file_format=file_format, **options)

    def _info(self) -> tfds.core.DatasetInfo:
        plane = tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes")
        return tfds.core.DatasetInfo(
            builder=self,
            description="BioSR pairs as ResMatching's authors prepared them, with the inputs' pixels repeated 2×2.",
            features=tfds.features.FeaturesDict({"name": tfds.features.Text(), "target": plane, "input": plane}),
            supervised_keys=("input", "target"),
            homepage="https://github.com/juglab/resmatching",
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        download_directory, subset = Path(dl_manager.download_dir), self.builder_config.name
        download(subset, download_directory, only="data")
        return {split: self._generate_examples(download_directory / subset / split) for split in SPLIT_BY_DIRECTORY}

    def _generate_examples(self, directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        for image in read_two_plane_images(directory):
            yield image.name, {"name": image.name, "target": image.target, "input": image.input}


def dataset(name: str, split: str, data_dir: PathLike | None = None) -> grain.MapDataset:
    """Load one split, and download and prepare the subset on first use.

    Args:
        name: `resmatching_biosr/SUBSET`.
        split: train_crop, val_crop, val or test.
        data_dir: TFDS's data directory, by default $TFDS_DATA_DIR or ~/tensorflow_datasets.

    Returns:
        Records with the file's `name` as bytes, and `target` and `input` as float32 (h, w) arrays in counts.
    """
    subset = name.removeprefix(f"{ResmatchingBiosr.name}/")
    if subset not in SUBSETS or split not in SPLIT_BY_DIRECTORY:
        raise UserError(
            f"Unknown TFDS dataset {name!r} or split {split!r}. Pass tfds:{ResmatchingBiosr.name}/SUBSET, where SUBSET "
            f"is one of {', '.join(SUBSETS)}. The splits are {', '.join(SPLIT_BY_DIRECTORY)}."
        )
    with _silence_tfds():
        builder = ResmatchingBiosr(config=subset, data_dir=data_dir or os.environ.get("TFDS_DATA_DIR"))
        if not builder.is_prepared():
            with lock_directory(builder.data_path.parent):
                builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        return grain.MapDataset.source(builder.as_data_source(split))


@contextlib.contextmanager
def _silence_tfds() -> Iterator[None]:
    """Suppress TFDS's status messages, progress bars and warnings. The download's own progress bar remains."""
    logger, had_progress_bar = logging.getLogger("absl"), tqdm_utils._active  # there is no public getter
    level = logger.level
    logger.setLevel(logging.ERROR)
    tfds.display_progress_bar(False)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
        tfds.display_progress_bar(had_progress_bar)
