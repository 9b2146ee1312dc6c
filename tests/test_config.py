import pytest
import yaml
from support import ROOT

from streamd import Settings, StreamdError, load_settings


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMD_CACHE_DIR")
    monkeypatch.delenv("STREAMD_DATA_DIR")
    monkeypatch.delenv("STREAMD_MODEL")

    def save(data):
        (tmp_path / "settings.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "settings.yaml"

    return save


def test_config_yaml_shows_every_setting_at_its_default(saved):
    text = (ROOT / "config.yaml").read_text()
    assert yaml.safe_load(text).keys() == Settings.model_fields.keys()
    for section in ("rooms", "dictation"):
        assert yaml.safe_load(text)[section].keys() == dict(getattr(Settings(), section)).keys()
    assert load_settings(saved(text)) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(saved, encoding):
    settings = load_settings(saved("prompt: Zürich\r\nport: 9000\r\n".encode(encoding)))
    assert (settings.prompt, settings.port) == ("Zürich", 9000)


@pytest.mark.parametrize("text", ["", "\ufeff", "# nothing\r\n", "---\n"])
def test_an_empty_file_is_the_defaults(saved, text):
    assert load_settings(saved(text)) == Settings()


def test_norwegian_is_not_false(saved):
    assert load_settings(saved("language: no\nendpointing: no")) == Settings(language="no", endpointing=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 1\nlangauge: en", "line 2: unknown setting 'langauge'; did you mean 'language'"),
        ("update-ms:", "did you mean 'update_ms'"),
        ("port: 70000", "line 1: setting port"),
        ("port: 1\nport: 2", "port is set twice"),
        ("- a\n- b", "name: value"),
        ("rooms:\n  stor: x", "line 2: unknown setting 'rooms.stor'; did you mean 'rooms.store'"),
        ("rooms:\n  retention_days: -1", "setting rooms.retention_days"),
        ("port: [", "not valid YAML"),
        (b"prompt: Z\xfcrich", "UTF-8"),
    ],
)
def test_a_fault_is_named_in_one_line(saved, text, message):
    with pytest.raises(StreamdError, match=message) as caught:
        load_settings(saved(text))
    assert "\n" not in str(caught.value)


def test_flags_beat_variables_and_variables_beat_the_file(saved, monkeypatch):
    monkeypatch.setenv("STREAMD_PORT", "2")
    monkeypatch.setenv("STREAMD_LANGUAGE", "de")
    monkeypatch.setenv("STREAMD_ALLOWED_HOSTS", "a, b")
    settings = load_settings(saved("port: 1\nlanguage: fr\nupdate_ms: 500"), port=3, language=None)
    assert (settings.port, settings.language, settings.update_ms, settings.allowed_hosts) == (3, "de", 500, ("a", "b"))


def test_a_section_merges_key_by_key(saved, monkeypatch):
    monkeypatch.setenv("STREAMD_ROOMS_STORE", "redis://localhost")
    text = "rooms:\n  store: a.db\n  retention_days: 2\ndictation.replacements: {no: yes}"
    settings = load_settings(saved(text), dictation={"device": "usb", "cue": None})
    assert dict(settings.rooms) == {"store": "redis://localhost", "retention_days": 2}
    assert (settings.dictation.replacements, settings.dictation.device) == ({"no": "yes"}, "usb")


def test_the_variables_that_kubernetes_sets_do_no_harm(monkeypatch):
    monkeypatch.setenv("STREAMD_PORT", "tcp://127.0.0.1:8765")
    assert load_settings().port == 8765
