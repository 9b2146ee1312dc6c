"""CAM++: where it comes from, how its file is read, and what it makes of two voices."""

import pickle
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import RATE, pcm, silence, speech, trimmed
from voices import SPEAKER_MODEL

from streamd import Engine, Final, Settings
from streamd.errors import ModelError
from streamd.models.speakers import files
from streamd.models.speakers.embedding import load_embedder


@pytest.fixture(scope="module")
def embedder(cache_dir):
    return load_embedder(Settings(speaker_model=SPEAKER_MODEL, cache_dir=cache_dir))


def test_clips_of_one_voice_are_alike_at_any_level_and_in_any_batch(embedder):
    man, woman = speech("story"), speech("sample")
    clips = [man[: 2 * RATE], 0.05 * man[9 * RATE : 14 * RATE], woman[: 2 * RATE], woman[5 * RATE : 7 * RATE]]
    embeddings = embedder(clips)
    likeness = embeddings @ embeddings.T
    assert min(likeness[0, 1], likeness[2, 3]) > 0.5 > 0.3 > likeness[:2, 2:].max()
    np.testing.assert_allclose(embeddings, np.concatenate([embedder([clip]) for clip in clips]), atol=1e-4)


def test_silence_and_nothing_have_embeddings_too(embedder):
    assert np.isfinite(embedder([silence(0), silence(0.01), silence(1)])).all()


async def test_two_real_voices_with_no_pause_between_them(settings):
    woman, man = trimmed("sample"), trimmed("story")[: 12 * RATE]
    labelling = settings.model_copy(update={"speaker_model": SPEAKER_MODEL, "max_streams": 1, "language": "en"})
    async with Engine(labelling) as engine, engine.open(speakers="auto", partials=False) as stream:
        await stream.send(pcm(woman, silence(0.2), man))
        await stream.end()
        words = [word async for event in stream if isinstance(event, Final) for word in event.words]
    assert len(words) > 60
    assert [word.speaker for word in words] == [int(word.end > len(woman) / RATE + 0.2) for word in words]


async def test_a_stream_fails_with_the_remedy_and_the_next_tries_again(tmp_path, cache_dir):
    async with Engine(Settings(model="scripted", speaker_model=str(tmp_path), cache_dir=cache_dir)) as engine:
        with pytest.raises(ModelError, match=r"speakers cannot be labelled: .* set speaker_model"):
            await anext(engine.open(speakers=2))
        shutil.copy(SPEAKER_MODEL, tmp_path)
        async with engine.open(speakers=2) as stream:
            await stream.send(pcm(speech("sentence")))
            await stream.end()
            assert type([event async for event in stream][-1]).__name__ == "Done"


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("fault", ["code", "other weights", "cut short"])
def test_a_file_that_is_not_the_model_is_refused_and_nothing_in_it_runs(tmp_path, fault):
    path = tmp_path / "model.pt"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({"weight": Touch(tmp_path / "ran") if fault == "code" else 1}))
    if fault == "cut short":
        path.write_bytes(Path(SPEAKER_MODEL).read_bytes()[:100_000])
    with pytest.raises(ModelError, match="is not a checkpoint of CAM"):
        load_embedder(Settings(speaker_model=str(path), cache_dir=tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def mirror(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200 if server.body else 404)
            self.end_headers()
            self.wfile.write(server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.body = [], b""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_the_makers_file_is_downloaded_once_and_checked(tmp_path, mirror):
    settings, model = Settings(cache_dir=tmp_path), Path(SPEAKER_MODEL).read_bytes()
    for mirror.body, cause in [(b"", "HTTP 404"), (model[:-1], "checksum")]:
        with pytest.raises(ModelError, match=f"{cause}.*set speaker_model"):
            load_embedder(settings)
    assert not files.is_at_hand(settings)
    mirror.body = model
    assert files.find_checkpoint(settings).read_bytes() == files.find_checkpoint(settings).read_bytes() == model
    assert len(mirror.asked) == 3 and files.is_at_hand(settings)
