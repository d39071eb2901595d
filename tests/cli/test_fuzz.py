from benchmarks.fuzz import fuzz


def test_mutated_inputs_give_results_or_clean_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses = fuzz(0, lambda runs: runs < 400)
    assert statuses[0] > 50 and statuses[1] > 50
