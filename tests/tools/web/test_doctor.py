import sys

from kthulu.config import extras
from kthulu.tools import web
from tests.support.doctor import findings


def test_only_a_browser_that_the_settings_name_is_missed(project, monkeypatch):
    def found(program="auto"):
        [finding] = findings(web, project, browser={"program": program})
        return finding

    monkeypatch.setattr("kthulu.tools.web.chromium._NAMES", ())
    monkeypatch.setattr("kthulu.tools.web.chromium._ON_MACOS", ())
    assert found()[0] is None and "No Chromium" in found()[1]
    ok, text = found("no-such-browser")
    assert ok is False and "no-such-browser" in text
    assert found(sys.executable) == (True, f"Browser uses {sys.executable}")
    monkeypatch.setattr(extras, "has", lambda name: False)
    assert found()[0] is None and "To add it" in found()[1]
