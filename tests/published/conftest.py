import pytest

from tests.published.fakes import serve_fake_downloads


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_fake_downloads(tmp_path / "served", monkeypatch) as running_server:
        yield running_server
