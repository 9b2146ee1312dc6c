"""Settings: flags over `STREAMD_*` variables over a file over these defaults. config.yaml explains each."""

import difflib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from streamd.errors import SettingsError, one_line

log = logging.getLogger(__name__)

AUTO = "auto"
MAX_PROMPT_CHARACTERS = 4_000
MAX_TERMS = 500
MAX_TERM_CHARACTERS = 100
_PREFIX = "STREAMD_"
_UNSET = ("", "~", "null")

Fillers = Literal["keep", "drop"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
]


def checked_terms(terms: Iterable[str]) -> tuple[str, ...]:
    """Each term once, on one line, without the empty ones. Raises `SettingsError` past the limits."""
    if isinstance(terms, str):
        raise SettingsError("terms must be a list of strings, not one string")
    tidy = tuple(dict.fromkeys(" ".join(term.split()) for term in terms if term.strip()))
    if len(tidy) > MAX_TERMS:
        raise SettingsError(f"there are {len(tidy)} terms, and the limit is {MAX_TERMS}; leave some out")
    if any(len(term) > MAX_TERM_CHARACTERS for term in tidy):
        raise SettingsError(f"a term is longer than {MAX_TERM_CHARACTERS} characters; put running text in the prompt")
    return tidy


Phrases = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [term.strip() for term in value.split(",")] if isinstance(value, str) else value),
]
Table = Annotated[dict[str, str], BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True)


class RoomSettings(_Section):
    store: str = Field(default="", repr=False)  # a Redis address may hold a password
    retention_days: float | None = Field(default=None, gt=0, le=36_500)


class DictationSettings(_Section):
    device: str = ""
    typist: Literal["auto", "xdotool", "wtype", "paste", "ydotool", "pynput"] = "auto"
    pre_roll_ms: int = Field(default=0, ge=0, le=5_000)
    cue: bool = True
    notify: bool = True
    commands: bool = False
    punctuation: Literal["auto", "spoken"] = "auto"
    fillers: Fillers = "keep"
    numerals: bool = False
    command_words: Table = {}
    vocabulary: Phrases = ()
    replacements: Table = {}


class Settings(_Section):
    """Raises `SettingsError` for an unknown name or a bad value. A section is a dict: `rooms={"store": ...}`."""

    model: str = Field(AUTO, min_length=1)
    refine_model: str | None = Field(None, min_length=1)
    language: str = "auto"
    prompt: str = Field("", max_length=MAX_PROMPT_CHARACTERS)
    terms: Annotated[Phrases, AfterValidator(checked_terms)] = ()
    translate: bool = False
    fillers: Fillers = "drop"
    numerals: bool = False
    update_ms: int = Field(320, ge=64, le=10_000)
    endpointing: bool = True
    endpoint_ms: int = Field(600, ge=100, le=30_000)

    provider: Literal["auto", "tensorrt", "cuda", "cpu"] = "auto"
    precision: Literal["auto", "int8", "float16", "float32"] = "auto"
    kernels: Literal["auto", "fused", "onnx"] = "auto"
    features: Literal["fftw", "onnx"] = "fftw"
    threads: int | None = Field(None, ge=1, le=1_024)
    max_streams: int | None = Field(None, ge=1, le=4_096)
    vad_model: UserPath | None = None
    speaker_model: str | None = Field(None, min_length=1)
    cache_dir: UserPath = Field(default_factory=lambda: platformdirs.user_cache_path("streamd"))

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8765, ge=0, le=65_535)
    token: SecretStr | None = None
    metrics_token: SecretStr | None = None
    allow_anonymous: bool = False
    allowed_origins: Names = ()
    allowed_hosts: Names = ()
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    max_connections: int = Field(4_096, ge=1)
    public_url: str | None = Field(None, pattern=r"^https?://[^/?#\s]+/?$")
    sherpa_port: int | None = Field(None, ge=0, le=65_535)
    wyoming_host: str | None = Field(None, min_length=1)
    wyoming_port: int | None = Field(None, ge=0, le=65_535)
    wyoming_mdns: bool = False
    stop_timeout_s: float = Field(10, ge=5, le=3_600)
    data_dir: UserPath = Field(default_factory=lambda: platformdirs.user_data_path("streamd"))

    rooms: RoomSettings = RoomSettings()
    dictation: DictationSettings = DictationSettings()

    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def secret(self) -> str | None:
        """The token in plain text."""
        return self.token.get_secret_value() if self.token else None

    def __init__(self, **values: Any) -> None:
        nested: dict[str, Any] = {}
        for name, value in _dotted(values).items():
            if name not in NAMES:
                raise SettingsError(f"unknown setting {name!r}; {suggest(name, NAMES)}")
            section, _, key = name.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[key] = value
        try:
            super().__init__(**nested)
        except ValidationError as error:
            fault = error.errors()[0]
            raise SettingsError(f"setting {'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}") from None


_SECTIONS: dict[str, type[_Section]] = {"rooms": RoomSettings, "dictation": DictationSettings}
NAMES = [name for name in Settings.model_fields if name not in _SECTIONS]
NAMES += [f"{section}.{name}" for section, kind in _SECTIONS.items() for name in kind.model_fields]


def _dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if name in _SECTIONS and isinstance(value, Mapping | BaseModel):
            flat |= {f"{name}.{key}": each for key, each in dict(value).items()}
        else:
            flat[name] = value
    return flat


def suggest(name: str, known: Iterable[str]) -> str:
    """Advice for a name that is not one of `known`."""
    close = difflib.get_close_matches(name[:80].lower().replace("-", "_"), list(known), n=1)
    return f"did you mean {close[0]!r}?" if close else f"the known ones are {', '.join(known)}"


def _entries(mapping: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, int, yaml.Node]]:
    for key, node in mapping.value:
        name = f"{prefix}{key.value}"
        if name in _SECTIONS and isinstance(node, yaml.MappingNode):
            yield from _entries(node, f"{name}.")
        elif name not in _SECTIONS or node.value not in _UNSET:
            yield name, key.start_mark.line + 1, node


def _from_file(path: Path) -> dict[str, Any]:
    try:
        # Every value is read as text, or YAML would take Norwegian's `no` for false.
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML in UTF-8: {one_line(error)}") from error
    if root is None or root.value == "":
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise SettingsError(f"{path} must hold lines of the form 'name: value'")
    values: dict[str, Any] = {}
    for name, line, node in _entries(root):
        place = f"{path}, line {line}"
        if name in values:
            raise SettingsError(f"{place}: {name} is set twice")
        unset = not getattr(node, "style", None) and node.value in _UNSET and name in NAMES
        values[name] = None if unset else yaml.constructor.BaseConstructor().construct_document(node)
        if not unset:
            _check(name, values[name], place)
    return values


def _from_environment() -> dict[str, Any]:
    values, known = {}, {name.replace(".", "_"): name for name in NAMES}
    for variable, value in os.environ.items():
        name = variable.removeprefix(_PREFIX).lower().replace("__", "_")
        if not variable.startswith(_PREFIX) or not value:
            continue
        # Kubernetes sets STREAMD_PORT=tcp://... and more of its own for a service named streamd.
        if value.startswith("tcp://") or name.startswith(("service_", "port_")):
            continue
        if name in known:
            _check(known[name], value, variable)
            values[known[name]] = value
        else:
            log.warning("%s is not a setting and has no effect; %s", variable, suggest(name, known))
    return values


def _check(name: str, value: object, place: str) -> None:
    try:
        Settings(**{name: value})
    except SettingsError as error:
        raise SettingsError(f"{place}: {error}") from None


def load_settings(path: Path | str | None = None, **overrides: Any) -> Settings:
    """Merge the file at `path`, the environment and `overrides`. An override of None is left out."""
    layers: list[Mapping[str, Any]] = [_from_file(Path(path)) if path else {}, _from_environment(), _dotted(overrides)]
    return Settings(**{name: value for layer in layers for name, value in layer.items() if value is not None})
