import pytest

import resmatch_jax
from resmatch_jax.cli import main
from resmatch_jax.errors import Interrupted, UserError


def test_other_spellings_of_declared_options_are_typed(monkeypatch):
    calls = []
    monkeypatch.setattr(resmatch_jax, "simulate", lambda **arguments: calls.append(arguments) or [], raising=False)
    main(["simulate", "a_b=c.tif", "--out", "x_y=z", "--pixel_size", "0.1", "seed=010", "--haze", "0"])
    assert calls == [{"targets": ["a_b=c.tif"], "out": "x_y=z", "pixel_size": 0.1, "seed": 10, "haze": "0"}]


@pytest.mark.parametrize(("error", "status"), [(UserError("cause"), 2), (Interrupted(15, "cause"), 143)])
def test_error_sets_exit_status_and_prints_one_line(monkeypatch, capsys, error, status):
    def raise_error(**arguments):
        raise error

    monkeypatch.setattr(resmatch_jax, "simulate", raise_error, raising=False)
    with pytest.raises(SystemExit) as exit_info:
        main(["simulate", "a.tif", "--out", "out"])
    assert (exit_info.value.code, capsys.readouterr().err) == (status, "resmatch simulate: cause\n")
