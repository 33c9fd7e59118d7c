import pytest

import resmatch_jax
from resmatch_jax.errors import UserError


@pytest.mark.parametrize("filename", ["metrics.json", "report.html"])
def test_unrelated_file_is_never_replaced(tmp_path, truth, filename):
    content = '{\n  "model": "mine",\n  "psnr": 30\n}'
    (tmp_path / filename).write_text(content)
    with pytest.raises(UserError, match=f"{filename} already exists, and is not a result"):
        resmatch_jax.evaluate(prediction=truth, target=truth, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_earlier_evaluations_are_replaced_without_stale_files(shipped_model, observed, tmp_path, truth):
    resmatch_jax.compare_models([shipped_model], observed, truth, tmp_path)
    (tmp_path / "row-2").mkdir()
    (tmp_path / "row-2/report.html").write_text("mine")
    for _ in range(2):
        resmatch_jax.evaluate(prediction=truth, target=truth, out=tmp_path)
    paths = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("[!.]*"))
    assert paths == ["metrics.json", "report.html", "row-2", "row-2/report.html"]
