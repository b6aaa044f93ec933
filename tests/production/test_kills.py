"""The short form of `python -m benchmarks.faults`."""

from benchmarks import faults


def test_kills_on_sqlite(tmp_path):
    plan = [("upload", "server"), ("sync", "owner"), ("promotion", "worker")]
    plan += [("changes", "owner")]
    assert faults.run(tmp_path, plan, seed=1).kills == dict.fromkeys(plan, 1)


def test_kills_and_a_database_restart_on_postgresql(tmp_path, postgres):
    plan = [("upload", "owner"), ("withdrawal", "database"), ("retraining", "database")]
    assert faults.run(tmp_path, plan, 2, postgres).kills == dict.fromkeys(plan, 1)
