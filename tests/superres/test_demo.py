import tifffile

from resmatch_jax.cli import main


def test_the_demo_writes_results_and_a_figure(tmp_path):
    main(["demo", "--out", str(tmp_path)])
    assert tifffile.imread(tmp_path / "demo_mean.tif").shape == tifffile.imread(tmp_path / "demo_std.tif").shape
    assert (tmp_path / "demo.png").stat().st_size > 100_000
