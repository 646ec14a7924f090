import pytest

from enabler_utils.core import progress


@pytest.mark.parametrize(("seconds", "shown"), [([9, 0, 0], [1, 3]), ([0, 0, 9], [3]), ([0, 0, 0], [])])
def test_progress_that_was_shown_ends_on_its_total(monkeypatch, capsys, seconds, shown):
    passed = []
    monkeypatch.setattr(progress.time, "monotonic", lambda: sum(passed))
    for duration in progress.track(seconds, "Work"):
        passed.append(duration)
    assert capsys.readouterr().err.splitlines() == [f"Work: {done} of 3" for done in shown]
