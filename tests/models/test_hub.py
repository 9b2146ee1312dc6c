import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import onnx
import pytest
from support import FIXTURES, ITEMS, said, streamd, words

from streamd.engine.loading import load
from streamd.models.hub import fetch

SHARDS = ["model-1.safetensors", "model-2.safetensors"]
CHECKPOINT = ["config.json", "tokenizer.json", *SHARDS]
TRANSDUCER = ["encoder.onnx", "encoder.data", "decoder.onnx", "joiner.onnx", "tokens.txt"]
MIRRORED = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"old", "tokenizer.json": b"[]"}


@pytest.mark.parametrize("missing", CHECKPOINT + TRANSDUCER)
def test_the_network_is_used_only_for_a_snapshot_that_is_not_whole(missing, tmp_path, monkeypatch):
    if missing in CHECKPOINT:
        for name in CHECKPOINT:
            (tmp_path / name).touch()
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(SHARDS))}))
    else:
        graph = shutil.copytree(FIXTURES / "nemo", tmp_path, dirs_exist_ok=True) / "encoder.onnx"
        onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="encoder.data")
    listed = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", lambda name, **_: listed.append(name) or [])
    assert fetch("maker/model") == tmp_path
    assert listed == []
    (tmp_path / missing).unlink()
    fetch("maker/model")
    assert listed == ["maker/model"]


class Mirror(BaseHTTPRequestHandler):
    """Serves the main branch of one repository, and knows no commit by its hash."""

    def do_HEAD(self):
        path, files = urlsplit(self.path).path, self.server.files
        if path == "/api/models/maker/model/tree/main":
            listed = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]
            body = json.dumps(listed).encode()
        else:
            body = files.get(path.removeprefix("/maker/model/resolve/main/"))
        if body is None:
            self.send_error(404)
            return b""
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        digest = sha1(b"blob %d\0" % len(body) + body) if path.endswith((".json", ".txt")) else sha256(body)
        self.send_header("ETag", digest.hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return body

    def do_GET(self):
        self.server.asked.append(self.path.rpartition("/")[2])
        self.wfile.write(self.server.spoil(self.do_HEAD()))


@contextmanager
def mirror_of(files, folder):
    """Its `variables` point a process at it, with empty caches in `folder`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        mirror.files, mirror.asked, mirror.spoil = files, [], lambda body: body
        mirror.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}",
            "HF_HUB_CACHE": str(folder / "hub"),
            "STREAMD_CACHE_DIR": str(folder / "built"),
        }
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()


def test_a_mirror_of_the_main_branch_is_enough_and_the_weights_come_last(tmp_path):
    program = "from streamd.models.hub import fetch; print(fetch('maker/model'))"
    with mirror_of(MIRRORED, tmp_path) as mirror:
        folder = subprocess.check_output([sys.executable, "-c", program], env=os.environ | mirror.variables, text=True)
    downloaded = {path.name: path.read_bytes() for path in Path(folder.strip()).iterdir()}
    assert downloaded == {name: data for name, data in MIRRORED.items() if name != "pytorch_model.bin"}
    assert mirror.asked[-1] == "model.safetensors"


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def flip_a_bit(hub, name, place=None):
    (path,) = hub.glob(f"*/snapshots/*/{name}")
    facts, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 if place is None else place] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    return path


def transcribe(mirror, *arguments, **variables):
    arguments = ITEMS["sentence"].audio, "--model", "maker/model", "--provider", "cpu", *arguments
    return streamd("transcribe", *arguments, variables=mirror.variables | variables)


@pytest.mark.parametrize("kernels", ["auto", "onnx"])
def test_nothing_is_built_from_a_damaged_download(kernels, settings, tmp_path):
    load(settings.model_copy(update={"model": "tiny"}))
    for folder in settings.cache_dir.glob("kernels-*/"):
        shutil.copytree(folder, tmp_path / "built" / folder.name)
    program = "from streamd.models.hub import fetch; fetch('maker/model')"
    with mirror_of(files_of(fetch("tiny")), tmp_path) as mirror:
        subprocess.run([sys.executable, "-c", program], env=os.environ | mirror.variables, check=True)
        weights = flip_a_bit(tmp_path / "hub", "model.safetensors")
        offline = transcribe(mirror, "--kernels", kernels, HF_HUB_OFFLINE="1")
        assert (offline.returncode, offline.stdout) == (1, "")
        assert "model.safetensors is damaged and cannot be downloaded again" in offline.stderr.splitlines()[-1]
        assert not list((tmp_path / "built").glob("whisper-*/checksums.json"))
        if kernels == "onnx":
            return  # Mending is the same for both, and the kernels' weights are the quicker to build.

        flip_a_bit(tmp_path / "hub", "tokenizer.json")
        next((tmp_path / "hub").glob("*/snapshots/*/generation_config.json")).resolve().unlink()
        done = transcribe(mirror)
        assert words(done.stdout) == words(said("sentence"))
        assert files_of(weights.parent) == mirror.files

        flip_a_bit(tmp_path / "hub", "model.safetensors", place=8)  # Every start reads the header.
        again = transcribe(mirror)
        assert again.stdout == done.stdout
        assert "downloading model.safetensors of maker/model again" in again.stderr
        assert "packing" not in again.stderr


def test_a_transducers_damaged_files_are_fetched_again_unless_they_arrive_damaged(tmp_path):
    export = shutil.copytree(FIXTURES / "nemo", tmp_path / "export")
    graph = export / "encoder.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="encoder.data")
    with mirror_of({name: (export / name).read_bytes() for name in TRANSDUCER}, tmp_path) as mirror:
        before = transcribe(mirror)
        for name in TRANSDUCER:
            snapshot = flip_a_bit(tmp_path / "hub", name).parent
        after = transcribe(mirror)
        assert after.stdout == before.stdout != ""
        assert files_of(snapshot) == mirror.files

        flip_a_bit(tmp_path / "hub", "joiner.onnx")
        mirror.spoil = lambda body: body[::-1]
        assert "the new copy does not match its hash either" in transcribe(mirror).stderr.splitlines()[-1]
