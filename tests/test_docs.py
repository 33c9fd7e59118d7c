"""Runs the manual's examples on small simulated files, with one step of training."""

import dataclasses
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import resmatch_jax
from resmatch_jax.cli import build_parser, main
from resmatch_jax.cli.command import parse_overrides
from resmatch_jax.config import apply_overrides, flatten_settings, load_config
from resmatch_jax.superres.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples of the other pages need a cluster or a download, or are run by those features' own tests.
RUNNABLE = ["README", "api", "baselines", "configuration", "files", "restoring", "training", "uncertainty"]


def extract_examples(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8"))


def extract_commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("resmatch ")]


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seeds = {"pairs/{kind}/a": 0, "pairs/{kind}/b": 1, "test/{kind}/c": 2}
    for template, seed in seeds.items():
        for kind, image in zip(("input", "target"), resmatch_jax.example_pair(seed, 256), strict=True):
            names = [template.format(kind=kind), *(["cell", "images/cell"] if kind == "input" else [])]
            for name in names:
                resmatch_jax.write_image(f"{name}.tif", image.read(), image.axes, image.voxel_size)

    train = resmatch_jax.train

    def train_one_step(*, minutes=None, init=None, sampler_only=False, config=None, **settings):
        """One tiny network serves every example, so that it is compiled once."""
        resmatch_jax.load(init)
        paths = {name: settings.pop(name) for name in ("out", "input", "target", "data") if name in settings}
        apply_overrides(load_config(Config(), config or "fast"), settings)
        return train(**paths, steps=1, name="unet", widths=[4], patch=16, optimizer="adam", calibration_crops=0)

    monkeypatch.setattr(resmatch_jax, "train", train_one_step, raising=False)


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem in RUNNABLE], ids=lambda page: page.stem)
@pytest.mark.usefixtures("user_directory")
def test_examples_run(page):
    assert extract_examples(page)
    for language, text in extract_examples(page):
        if language == "python":
            exec(text, {})
        elif language == "yaml":
            Path("example.yaml").write_text(text)
            load_config(Config(), "example.yaml")
        for argv in extract_commands(text) if language == "sh" else []:
            if argv[0] != "isotropic":
                main(argv)
                assert "--out" not in argv or any(Path(argv[argv.index("--out") + 1]).iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_links_resolve(page):
    for argv in (argv for _, text in extract_examples(page) for argv in extract_commands(text)):
        arguments, rest = build_parser().parse_known_args(argv)
        assert arguments.command.accepts_overrides or not rest
        parse_overrides(rest)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_every_setting_and_export_is_documented():
    settings, api = ((ROOT / "docs" / name).read_text("utf-8") for name in ("configuration.md", "api.md"))
    for name, _ in flatten_settings(dataclasses.asdict(Config())):
        assert f"`{name.rsplit('.')[-1]}`" in settings
    for name in resmatch_jax.__all__:
        assert name in api and getattr(resmatch_jax, name)


def test_help_does_not_import_jax():
    code = "import sys; from resmatch_jax.cli import build_parser; build_parser(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip() == "False"
