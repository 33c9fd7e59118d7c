import json

import pytest

from benchmarks import accelerator
from resmatch_jax import cli


def test_every_offline_command_is_run():
    assert accelerator.COMMANDS.keys() >= {command.name for command in cli.COMMANDS} - {"download"}


def test_failed_parts_do_not_stop_later_parts(tmp_path):
    def write_times(name, seconds):
        figures = json.dumps({"sample": {"device_seconds": seconds, "call_seconds": 2 * seconds}})
        return ["-c", f"open('{name}.json', 'w').write({figures!r})"]

    parts = {
        "error": ["-c", "raise ValueError('the cause')"],
        "crash": ["-c", "import os; os._exit(9)"],
        "time_paper": write_times("time_paper", 1),
        "time_torch_eager": write_times("time_torch_eager", 3),
    }
    assert accelerator.run_parts(parts, 600, tmp_path / "report.json") == ["error", "crash"]
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["error"]["log"][-1] == "ValueError: the cause" and report["crash"]["status"] == "exit status 9"
    assert list(report["speedups"].values()) == pytest.approx([3, 1.5])


def test_part_is_stopped_at_its_timeout(tmp_path):
    result = accelerator.run_part("hang", ["-c", "import threading; threading.Event().wait()"], tmp_path, 0.1)
    assert result["status"] == "timeout after 0.1 s"
