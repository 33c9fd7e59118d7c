import pytest

from resmatch_jax import UserError
from resmatch_jax.isotropic.reports.output_files import OutputFiles


def test_unsigned_files_are_replaceable_only_in_a_legacy_job(tmp_path):
    outputs = OutputFiles(tmp_path, ("report.html", "isotropic.json"), {})
    (tmp_path / "report.html").write_text("unsigned")
    with pytest.raises(UserError, match="not a result of resmatch"):
        outputs.validate_replaceable()
    (tmp_path / "isotropic.json").write_text('{"fwhm_axial_um": 1}')
    outputs.validate_replaceable()
    outputs.write_file("isotropic.json", b'{"fwhm_axial_um": 1}')
    with pytest.raises(UserError, match=r"report\.html already exists"):
        outputs.validate_replaceable()
