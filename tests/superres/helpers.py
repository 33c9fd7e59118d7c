"""Helpers for the tests of the super-resolution commands."""

import pytest
import tifffile

from resmatch_jax.cli import main


def write_tiff(path, image, pixel_size=0.065):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, image.astype("f4"), imagej=True, resolution=(1 / pixel_size,) * 2, metadata={"unit": "um"})
    return path


def run_failing_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    assert exit_info.value.code == 2
    return capsys.readouterr().err
