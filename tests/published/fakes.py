"""Small files in the authors' layout, and a loopback server that replaces theirs."""

import contextlib
import dataclasses
import hashlib
import http.server
import io
import itertools
import shutil
import threading
import zipfile

import flax.linen as nn
import numpy as np
import tifffile
from scipy import ndimage

from resmatch_jax.published.subsets import SUBSETS
from resmatch_jax.superres.methods import registry
from resmatch_jax.superres.methods.paper import PaperMethod


class IdentityNetwork(nn.Module):
    """A replacement for the paper's network. One Euler step returns `observed`."""

    dtype: object = None

    @nn.compact
    def __call__(self, t, x_t, observed):
        gain = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.ones, name="gain")
        return gain(observed[..., None])[..., 0] - x_t


def create_two_plane_image(seed, size=64, noise_std=0.0, shift=0):
    """Return a target and its 2×2 repeated input, in ccp's units. An odd `shift` splits the repeated blocks."""
    rng = np.random.default_rng(seed)
    specimen = ndimage.gaussian_filter(rng.normal(size=(size + 2, size + 2)), 2)
    specimen = np.maximum(specimen / specimen.std(), 0)
    camera = np.round(100 + 6 * specimen[::2, ::2] + rng.normal(size=specimen[::2, ::2].shape))
    stored = camera.repeat(2, 0).repeat(2, 1) + noise_std * rng.normal(size=specimen.shape)
    return np.float32([3000 * specimen, stored])[:, shift : shift + size, :size]


def write_subset(directory, noise_std=0.0, test_size=64):
    seeds = iter(range(100))
    for split, count in {"train_crop": 11, "val_crop": 2, "val": 1, "test": 2}.items():
        (directory / split).mkdir(parents=True)
        for number in range(count):
            size, shift = (64, number % 2) if "crop" in split else (test_size, 0)
            tifffile.imwrite(
                directory / split / f"{split}_{number}.tif", create_two_plane_image(next(seeds), size, noise_std, shift)
            )
    (directory / "train_crops_fid_filtered").mkdir()
    crops = np.stack([create_two_plane_image(next(seeds))[0] for _ in range(3)])
    tifffile.imwrite(directory / "train_crops_fid_filtered" / "crops.tif", crops, photometric="minisblack")
    return directory


def encode_identity_checkpoint():
    """Return the equivalent of `torch.save({"gain.weight": torch.ones(1, 1)})`, without importing torch."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI1\ntQ"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"I0\n(I1\nI1\nt(I1\nI1\nttR"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", b"(Vgain.weight\n" + tensor + b"d.")
        archive.writestr("archive/data/0", np.float32(1).tobytes())
    return content.getvalue()


def encode_result_archive(splits=("test", "val")):
    """Return a zip file with a stack of 2 samples for each image of `splits`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for split, number in itertools.product(splits, range(2)):
            tifffile.imwrite(stack := io.BytesIO(), create_two_plane_image(number))
            archive.writestr(f"{split}_result_samples/{split}_{number}.tif", stack.getvalue())
    return content.getvalue()


def use_identity_network(monkeypatch):
    """Replace the paper's network with `IdentityNetwork`."""
    monkeypatch.setitem(registry._entries, "paper", registry._make_tiled_entry(PaperMethod, IdentityNetwork, "paper"))


@contextlib.contextmanager
def serve_fake_dataset(directory, monkeypatch):
    """Run `serve_fake_downloads` with a checkpoint of `IdentityNetwork`, which replaces the paper's network."""
    use_identity_network(monkeypatch)
    with serve_fake_downloads(directory, monkeypatch, encode_identity_checkpoint()):
        yield


@contextlib.contextmanager
def serve_fake_downloads(directory, monkeypatch, weights=b"weights"):
    """Serve a fake ccp subset on loopback, and patch its checksums to match.

    Tests may set the server's `files` and `truncate_responses`, and read its `requested_paths`.
    """
    write_subset(directory / "ccp")
    with open(shutil.make_archive(directory / "ccp", "zip", directory, "ccp"), "rb") as archive:
        data = archive.read()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requested_paths.append(self.path)
            if self.path not in server.files:
                return self.send_error(404)
            content = server.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if server.truncate_responses else content)

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.files = {"/data/ccp.zip": data, "/checkpoints/ccp/best_model.pth": weights}
    server.files["/results/ccp_test_val_result_samples.zip"] = encode_result_archive()
    server.requested_paths, server.truncate_responses, server.url = [], False, f"http://127.0.0.1:{server.server_port}"
    checksums = {"data_sha256": hashlib.sha256(data).hexdigest(), "weights_sha256": hashlib.sha256(weights).hexdigest()}
    monkeypatch.setitem(SUBSETS, "ccp", dataclasses.replace(SUBSETS["ccp"], **checksums))
    monkeypatch.setenv("RESMATCH_MIRROR", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
