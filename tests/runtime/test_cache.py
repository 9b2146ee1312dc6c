import mmap
import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import onnx
import pytest
from support import FIXTURES, ITEMS, streamd

from streamd.engine.loading import load
from streamd.errors import ModelError
from streamd.runtime.cache import built_folder

KILLED_BUILD = """
import os, pathlib, sys
from streamd.runtime.cache import built_folder

def build(folder):
    (folder / "graph").write_text("half")
    os._exit(9)

built_folder(pathlib.Path(sys.argv[1]), build)
"""
CONTENTS = {"graph": b"whole graph", "weights": random.Random(0).randbytes(3_000_000)}
DAMAGES = ["zeros", "bit", "cut", "empty", "missing"]
NOBODY = 65_534


def damage(path, kind, seed=0):
    """The file keeps its time, and where it can its size."""
    facts, content = path.stat(), bytearray(path.read_bytes())
    probability = random.Random(f"{seed} {path.name} {kind}")
    while not content[place := probability.randrange(len(content))]:
        pass
    if kind == "missing":
        return path.unlink()
    if kind == "zeros":
        content[place : place + 4_096] = bytes(min(4_096, len(content) - place))
    elif kind == "bit":
        content[place] ^= 1 << probability.randrange(8)
    else:
        del content[place if kind == "cut" else 0 :]
    path.write_bytes(content)
    return os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def fill(draft):
    for name, content in CONTENTS.items():
        (draft / name).write_bytes(content)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_folder_is_built_once_and_again_after_a_kill(tmp_path):
    folder, builds = tmp_path / "graphs", []

    def build(draft):
        builds.append((draft / "graph").write_text("whole graph"))

    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, folder], check=False).returncode == 9
    for _ in range(2):
        assert (built_folder(folder, build) / "graph").read_text() == "whole graph"
    assert len(builds) == 1


@pytest.mark.parametrize("kind", DAMAGES)
def test_damage_to_any_file_is_mended_and_logged(tmp_path, kind, caplog):
    folder = built_folder(tmp_path / "graphs", fill)
    whole = contents(folder)
    for name in whole:
        caplog.clear()
        damage(folder / name, kind)
        assert contents(built_folder(folder, fill)) == whole
        assert f"rebuilding {folder}, because {name if name in CONTENTS else ''}" in caplog.text


def test_no_flipped_bit_in_the_checksums_hides_a_damaged_file(tmp_path):
    folder = built_folder(tmp_path / "graphs", lambda draft: (draft / "graph").write_text("whole"))
    (index,) = (path for path in folder.iterdir() if path.name != "graph")
    listed = index.read_bytes()
    for bit in range(8 * len(listed)):
        index.write_bytes((int.from_bytes(listed) ^ 1 << bit).to_bytes(len(listed)))
        (folder / "graph").write_text("wrong")
        assert (
            built_folder(folder, lambda draft: (draft / "graph").write_text("whole")) / "graph"
        ).read_text() == "whole"


def test_a_folder_that_lists_only_sizes_is_not_trusted(tmp_path):
    (folder := tmp_path / "graphs").mkdir()
    (folder / "graph").write_text("wrong graph")
    (folder / "sizes.json").write_text('{"graph": 11}')
    assert (built_folder(folder, fill) / "graph").read_text() == "whole graph"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot flush a folder")
def test_the_files_and_their_names_are_on_the_disk_before_the_folder_appears(tmp_path, monkeypatch):
    folder, synced = tmp_path / "graphs", {}
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.update({os.fstat(descriptor).st_ino: folder.exists()}))
    built_folder(folder, fill)
    assert synced == {path.stat().st_ino: path == tmp_path for path in (*folder.iterdir(), folder, tmp_path)}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot remove a file that is mapped")
def test_starts_at_once_rebuild_once_and_leave_a_mapped_file_alone(tmp_path):
    folder, builds, together = built_folder(tmp_path / "graphs", fill), [], threading.Barrier(4)
    damage(folder / "graph", "bit")

    def start(_):
        together.wait()
        return contents(built_folder(folder, lambda draft: builds.append(fill(draft))))

    with (folder / "weights").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        with ThreadPoolExecutor(together.parties) as pool:
            assert all(CONTENTS.items() <= found.items() for found in pool.map(start, range(together.parties)))
        assert len(builds) == 1
        assert mapped[:] == CONTENTS["weights"]
        assert not os.path.samestat(os.fstat(file.fileno()), (folder / "weights").stat())


@contextmanager
def read_only(cache):
    """Root may write anywhere, so it steps down meanwhile."""
    user = os.geteuid()
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        for path in (cache, *cache.rglob("*")):
            path.chmod(0o755)


@pytest.mark.skipif(sys.platform == "win32", reason="it sets POSIX modes")
def test_a_read_only_cache_serves_while_intact_and_names_its_damage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = built_folder(tmp_path / "graphs", fill).relative_to(tmp_path)
    with read_only(tmp_path):
        assert built_folder(folder, pytest.fail) == folder
    damage(folder / "weights", "zeros")
    with read_only(tmp_path), pytest.raises(ModelError, match=r"graphs is damaged \(weights does not match.*cache_dir"):
        built_folder(folder, fill)


def copy_kernels(settings, cache):
    """This saves compiling them before there is any damage."""
    load(settings.model_copy(update={"model": "tiny"}))
    for folder in settings.cache_dir.glob("kernels-*/"):
        shutil.copytree(folder, cache / folder.name)


def linked_transducer(folder):
    export = shutil.copytree(FIXTURES / "nemo", folder / "export")
    graph = export / "encoder.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="encoder.data")
    (links := folder / "links").mkdir()
    for path in export.iterdir():
        (links / path.name).symlink_to(path)
    return links


@pytest.mark.parametrize("kind", ["fused", "onnx", "planar", "linked"])
def test_a_cache_with_every_large_file_damaged_gives_the_right_text(kind, settings, tmp_path):
    cache = tmp_path / "cache"
    model = {"planar": FIXTURES / "zipformer2", "linked": linked_transducer(tmp_path)}.get(kind, "tiny")
    arguments = ["transcribe", ITEMS["sentence"].audio, "--model", model, "--provider", "cpu", "--format", "json"]
    arguments += ["--kernels", "onnx" if kind == "onnx" else "auto"]
    if kind == "fused":
        copy_kernels(settings, cache)
    before = streamd(*arguments, variables={"STREAMD_CACHE_DIR": str(cache)})
    largest = [max(folder.iterdir(), key=lambda path: path.stat().st_size) for folder in cache.glob("*/")]
    for path in largest:
        if path.suffix != ".bc":  # Translating the kernels again would take most of a minute on a small machine.
            damage(path, "zeros")
    after = streamd(*arguments, variables={"STREAMD_CACHE_DIR": str(cache)})
    assert (after.returncode, after.stdout) == (0, before.stdout)
    assert '"text"' in after.stdout
    assert after.stderr.count("rebuilding") >= (3 if kind == "fused" and "kernels" in str(largest) else 2)


def test_a_build_that_fails_leaves_no_draft(tmp_path):
    def build(draft):
        (draft / "weights.bin").write_bytes(b"half")
        raise OSError("the disk is full")

    with pytest.raises(ModelError, match="the disk is full"):
        built_folder(tmp_path / "weights", build)
    assert not list(tmp_path.glob("*/"))
