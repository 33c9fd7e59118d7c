"""Runs the examples of docs/research.md in order, in one namespace."""

import re
from pathlib import Path

import numpy as np

from resmatch_jax.superres.methods import registry

PAGE = (Path(__file__).parents[1] / "docs/research.md").read_text("utf-8")


def test_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    namespace = {}
    for example in re.findall(r"(?ms)^```python\n(.*?)^```", PAGE):
        exec(example, namespace)
    assert np.isfinite(namespace["posterior"].samples).all() and namespace["crops"]["weight"].any()
