import sys

import numpy as np
import pytest

from resmatch_jax.errors import UserError
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.published_data import load_published_data


def test_tfds_silently_yields_the_same_data_as_the_directory(server, tmp_path, monkeypatch, capsys, caplog):
    pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    sources = "tfds:resmatching_biosr/ccp", tmp_path / "served" / "ccp"
    from_tfds, from_directory = (load_published_data(source, Config()) for source in sources)
    assert (from_tfds.data_record, from_tfds.metadata) == (from_directory.data_record, from_directory.metadata)
    crops = [
        data.make_crop_sampler(16, validation=False)(np.random.default_rng(0)) for data in (from_tfds, from_directory)
    ]
    np.testing.assert_equal(*crops)
    output = capsys.readouterr()
    assert not output.out and "Generating" not in output.err and not caplog.records
    assert server.requested_paths == ["/data/ccp.zip"]
    assert list((tmp_path / "tfds").rglob("*test.array_record*")) and "tensorflow" not in sys.modules
    with pytest.raises(UserError, match="tfds:resmatching_biosr/SUBSET"):
        load_published_data("tfds:mnist", Config())
