import dataclasses

import jax
import numpy as np
import pytest

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.flow.noise import sample_positional_noise
from resmatch_jax.published.subsets import SUBSETS
from resmatch_jax.storage.download import compute_sha256
from resmatch_jax.superres.prediction.noise_key import derive_noise_key

torch = pytest.importorskip("torch")
build_torch_network = pytest.importorskip("benchmarks.peer").build_torch_network


@pytest.fixture(scope="module")
def import_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    torch.save(build_torch_network().state_dict(), directory / "best_model.pth")
    main(["import", str(directory / "best_model.pth"), "--subset", "ccp", "--out", str(directory / "model")])
    return directory


def test_mismatched_architecture_subset_or_output_is_rejected(import_directory, tmp_path, monkeypatch):
    weights, before = import_directory / "best_model.pth", (import_directory / "model" / "model.json").read_bytes()
    with pytest.raises(UserError, match="different model"):
        resmatch_jax.import_weights(weights, "er", import_directory / "model")
    resmatch_jax.import_weights(weights, "ccp", import_directory / "model")
    assert (import_directory / "model" / "model.json").read_bytes() == before

    torch.save(torch.nn.Linear(2, 3).state_dict(), tmp_path / "other.pth")
    with pytest.raises(UserError, match="missing, extra or misshapen"):
        resmatch_jax.import_weights(tmp_path / "other.pth", "ccp")
    monkeypatch.setitem(SUBSETS, "er", dataclasses.replace(SUBSETS["er"], weights_sha256=compute_sha256(weights)))
    with pytest.raises(UserError, match="Pass --subset er"):
        resmatch_jax.import_weights(weights, "ccp")


def test_sample_matches_torchcfm_for_the_same_noise(import_directory):
    raw = np.random.default_rng(0).normal(102, 4, (30, 50)).astype(np.float32)
    sample = resmatch_jax.load(import_directory / "model").predict(raw, samples=1, seed=7, moment_samples=2).samples[0]

    observed = np.pad((raw.repeat(2, 0).repeat(2, 1) - 102.429474) / 3.7435353, ((0, 68), (0, 28)), "reflect")
    key = jax.random.fold_in(jax.random.wrap_key_data(derive_noise_key(7, Image(raw, "YX"), {}, (0, 0, 0))), 0)
    noise = np.asarray(sample_positional_noise(key, np.array([0, 0]), observed.shape, 32))
    x, y = (torch.tensor(plane[None, None]) for plane in (noise, observed))
    network = build_torch_network()
    with torch.no_grad():
        for t in torch.linspace(0, 1, 20)[:-1]:
            x = x + network(t[None], torch.cat([x, y], 1)) / 19
    expected = x[0, 0, :60, :100].numpy()

    assert (expected - noise[:60, :100]).std() > 0.1
    np.testing.assert_allclose((sample - 310.15253) / 2256.7798, expected, atol=1e-3)
