import pytest

from proficio.runtime.progress import report_progress, show_progress, use_progress_listener


def test_listener_is_restored_after_a_nested_block():
    reports = []
    with use_progress_listener(lambda *report: reports.append(report)):
        with use_progress_listener(None):
            report_progress("Discarded", 1)
        report_progress("Reported", 2, 5)
    report_progress("Outside", 3)
    assert reports == [("Reported", 2, 5)]


@pytest.mark.parametrize(("after", "is_displayed"), [(0, True), (3600, False)])
def test_bar_appears_only_after_the_delay(after, is_displayed, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with show_progress(after=after):
        report_progress("Drawing", 1, 4)
        report_progress("Fitting [/north]", 7)
    assert ("Fitting [/north], step 7" in capsys.readouterr().err) == is_displayed
