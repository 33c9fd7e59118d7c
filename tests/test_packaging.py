"""The requirements in pyproject.toml, and the addresses that the project refers users to."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_requirements_accept_colab_versions_except_flax():
    lines = (ROOT / ".ci/colab-versions.txt").read_text("utf-8").splitlines()
    pins = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
    versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    requirements = {canonicalize_name(item.name): item for item in map(Requirement, PROJECT["dependencies"])}
    common_names = requirements.keys() & versions.keys()
    assert [name for name in common_names if versions[name] not in requirements[name].specifier] == ["flax"]


def test_cuda_extras_select_cuda_13_and_12():
    extras = PROJECT["optional-dependencies"]
    assert "jax[cuda13]" in extras["cuda"] and "jax[cuda12]" in extras["cuda12"]


def test_no_placeholder_address_is_published():
    paths = [ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("colab/*.ipynb"), *ROOT.glob("docs/*.md")]
    assert not [path.name for path in paths if "example.invalid" in path.read_text("utf-8")]
