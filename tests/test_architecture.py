"""Runs the example of a new method in docs/architecture.md, and checks the paths that the page names."""

import re
from pathlib import Path

import numpy as np

from resmatch_jax.superres.methods import registry

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_method_example_trains_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    namespace = {}
    exec(re.search(r"(?s)### A method\n.*?```python\n(.*?)```", PAGE)[1], namespace)
    assert set(namespace["model"].params) == {"Conv_0", "Conv_1"} and namespace["model"].description.calibration
    assert namespace["result"].mean.shape == (256, 256) and np.isfinite(namespace["result"].mean).all()


def test_named_paths_exist():
    paths = re.findall(r"`([\w.]+/(?:[\w./]+)?)`", PAGE)
    assert paths
    assert not [path for path in paths if not (ROOT / path).exists() and not (ROOT / "resmatch_jax" / path).exists()]
