"""Finds the checkpoint of CAM++: where `speaker_model` says, or else its makers' own, which is downloaded once."""

import hashlib
import logging
import os
from pathlib import Path

import httpx
from huggingface_hub import constants

from streamd.config import Settings
from streamd.errors import ModelError, one_line
from streamd.models.hub import fetch_file
from streamd.models.speakers.checkpoint import MAX_BYTES
from streamd.runtime.cache import built_folder

log = logging.getLogger(__name__)

FILE = "campplus_cn_en_common.pt"
_REPOSITORY = "iic/speech_campplus_sv_zh_en_16k-common_advanced"
_HOME = "https://modelscope.cn"
_PATH = f"/models/{_REPOSITORY}/resolve/v1.0.0/{FILE}"
_SHA256 = "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
_TIMEOUT_S = 15

REMEDY = f"fetch {_HOME}{_PATH}, and set speaker_model to that file"


def find_checkpoint(settings: Settings) -> Path:
    if settings.speaker_model is None:
        return built_folder(_own_folder(settings), _download) / FILE
    name = settings.speaker_model
    path = Path(name).expanduser()
    if (found := path / FILE if path.is_dir() else path).is_file():
        return found
    is_hub_id = name.count("/") == 1 and not name.startswith((".", "/", "~")) and not path.parent.exists()
    if is_hub_id and (fetched := fetch_file(name, FILE)):
        return fetched
    raise ModelError(f"speaker_model {name!r} is no file, and no folder or hub id that has {FILE}")


def is_at_hand(settings: Settings) -> bool:
    """Whether a model has been named or downloaded."""
    return settings.speaker_model is not None or _own_folder(settings).exists()


def _own_folder(settings: Settings) -> Path:
    return settings.cache_dir / f"campplus-{_SHA256[:20]}"


def _download(folder: Path) -> None:
    """A mirror needs no trust, because the file's checksum is known."""
    if constants.HF_HUB_OFFLINE:
        raise ModelError("the speaker model has not been downloaded, and HF_HUB_OFFLINE is set")
    log.info("downloading %s", _REPOSITORY)
    url, data = os.environ.get("MODELSCOPE_ENDPOINT", _HOME).rstrip("/") + _PATH, bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_S) as response:
            if not response.is_success:
                raise ModelError(f"cannot download the speaker model (HTTP {response.status_code})")
            for part in response.iter_bytes():
                data += part
                if len(data) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ModelError(f"cannot download the speaker model ({one_line(error)})") from None
    if hashlib.sha256(data).hexdigest() != _SHA256:
        raise ModelError("the speaker model that was downloaded does not match its checksum")
    (folder / FILE).write_bytes(data)
