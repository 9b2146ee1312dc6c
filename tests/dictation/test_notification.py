from streamd.audio.microphone import input as microphone
from streamd.dictation import typed
from streamd.dictation.desktop import notification


def test_warnings_of_the_microphone_and_of_typing_are_shown_while_on_standby(monkeypatch):
    shown = []
    monkeypatch.setattr(notification, "_show", lambda summary, body, lasts_ms: shown.append(body))
    with notification.Notifier():
        microphone.log.warning("muted")
        typed.log.warning("cannot type")
    typed.log.warning("too late")
    assert shown == ["muted", "cannot type"]
