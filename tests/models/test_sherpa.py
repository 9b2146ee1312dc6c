"""Random-weight transducers against sherpa-onnx, and the faults that the comparison must notice."""

import dataclasses
import json
import shutil
import tracemalloc
from functools import cache

import numpy as np
import onnx
import pytest
from support import END, FIXTURES, ITEMS, RATE, converse, cut, pcm, silence, speech, streamd, transcript

from streamd import load_settings
from streamd.audio import fbank
from streamd.errors import ModelError, SettingsError
from streamd.measure.local_daemon import local_daemon
from streamd.models.contract import Chunk, Guidance
from streamd.models.sherpa.diagnostics import SherpaOnnx
from streamd.models.sherpa.files import find_files, read_symbols, symbol_bytes
from streamd.models.sherpa.model import Transducer
from streamd.models.streaming.boosting import Spellings, TermBoost
from streamd.runtime.pools import FRESH, StatePool
from streamd.runtime.providers import Runtime

KINDS = ["zipformer2", "nemo"]
TERMS = {"zipformer2": "fido", "nemo": "fabe"}
NAMES = ["sample", "phone", "german"]


def transducer(folder, fixed_shapes=False, name="test"):
    model = Transducer(name, FIXTURES / folder, Runtime("cpu", 1, load_settings().cache_dir, fixed_shapes), "auto")
    model.reserve(3)
    return model


@cache
def expected(kind, name, language=None):
    (result,) = SherpaOnnx(transducer(kind), 1).decode([speech(name)], RATE, language)
    return result


def decode(model, names, size=3_001, language="auto"):
    """Each stream joins two steps after the one before it."""
    chunks = [cut(speech(name), size) for name in names]
    states, pieces = [model.open(slot, Guidance(language)) for slot in range(len(names))], [[] for _ in names]
    for step in range(max(map(len, chunks)) + 2 * len(names)):
        live = [(slot, at) for slot in range(len(names)) if 0 <= (at := step - 2 * slot) < len(chunks[slot])]
        batch = [(states[slot], Chunk(chunks[slot][at], None, 0, at == len(chunks[slot]) - 1)) for slot, at in live]
        for (slot, _), update in zip(live, model.step(batch), strict=True):
            pieces[slot] += update.settled
    return pieces


def text(pieces):
    return "".join(piece.text for piece in pieces).strip()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_the_tokens_are_those_of_sherpa_onnx_alone_and_in_a_batch(kind, fixed_shapes):
    model, wanted = transducer(kind, fixed_shapes), [expected(kind, name).text.strip() for name in NAMES]
    assert [text(decode(model, [name])[0]) for name in NAMES] == wanted  # one slot, so each finds the last one's state
    assert [text(pieces) for pieces in decode(model, NAMES)] == wanted
    assert [text(pieces) for pieces in decode(model, NAMES, 60 * RATE)] == wanted


@pytest.mark.parametrize(("language", "written"), [("auto", "气"), ("zh-CN", "气"), ("zh-TW", "氣"), ("zh-HK", "氣")])
def test_chinese_is_written_in_the_script_asked_for(tmp_path, language, written):
    tokens = shutil.copytree(FIXTURES / "zipformer2", tmp_path / "chinese") / "tokens.txt"
    lines = tokens.read_text(encoding="utf-8").splitlines()
    tokens.write_text("\n".join([*lines[:2], *(f"气 {line.split()[1]}" for line in lines[2:])]), encoding="utf-8")
    assert set(text(decode(transducer(tokens.parent), ["phone"], language=language)[0])) == {written}


@pytest.mark.parametrize(("kind", "frame_s"), [("zipformer2", 0.04), ("nemo", 0.08)])
def test_the_fixture_gives_mostly_blanks_and_words_have_sherpas_times(kind, frame_s, monkeypatch):
    result = expected(kind, "sample")
    assert 10 < len(set(result.timestamps)) < len(speech("sample")) / RATE / frame_s / 3
    assert len(set(result.tokens)) > 6
    model, emit, symbols = transducer(kind), Transducer._emit, []

    def noting(self, state, token, *rest):
        symbols.append(self._symbols[token])
        emit(self, state, token, *rest)

    # sherpa-onnx gives a time for an unknown token, but leaves it out of its list of tokens.
    monkeypatch.setattr(Transducer, "_emit", noting)
    starts = [round(piece.start_sample / RATE, 2) for piece in decode(model, ["sample"])[0]]
    timed = [(symbol, round(at, 2)) for symbol, at in zip(symbols, result.timestamps, strict=True) if symbol != "<unk>"]
    assert starts == [at for index, (symbol, at) in enumerate(timed) if index == 0 or symbol.startswith("▁")]
    assert len(starts) == len(result.text.split())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["state", "one state", "context", "first context", "window", "pre-emphasis"])
def test_each_fault_changes_the_text(kind, fault, monkeypatch):
    model, wanted = transducer(kind), [expected(kind, name).text.strip() for name in NAMES]
    write, emit, filters = StatePool.write, Transducer._emit, fbank._window_and_filters

    def spoilt_write(pool, slots, states):
        if pool is model.graphs._states and fault == "one state":
            return write(pool, slots, [next(iter(pool.read([FRESH] * len(slots)).values())), *states[1:]])
        return None if pool is model.graphs._states else write(pool, slots, states)

    def spoilt_emit(self, state, *rest):
        emit(self, state, *rest)
        state.context = (2, *state.context[1:])

    if fault.endswith("state"):
        monkeypatch.setattr(StatePool, "write", spoilt_write)
    elif fault == "context":
        monkeypatch.setattr(Transducer, "_emit", spoilt_emit)
    elif fault == "first context":
        model.layout = dataclasses.replace(model.layout, first_context=(5,) * len(model.layout.first_context))
    elif fault == "window":
        monkeypatch.setattr(fbank, "_window_and_filters", lambda *key: (np.hamming(400), filters(*key)[1]))
    else:
        monkeypatch.setattr(fbank, "_PRE_EMPHASIS", 0)
    assert [text(pieces) for pieces in decode(model, NAMES)] != wanted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_a_term_is_written_more_often_and_only_for_its_own_stream(kind, fixed_shapes):
    model, plain, term = transducer(kind, fixed_shapes), expected(kind, "sample").text.strip(), TERMS[kind]
    whole = Chunk(speech("sample"), None, 0, closes=True)
    guidances = [Guidance(), Guidance(terms=(term.upper(),)), Guidance(terms=("unspellable", "文"))]
    updates = model.step([(model.open(slot, guidance), whole) for slot, guidance in enumerate(guidances)])
    without, favoured, unspellable = (text(update.settled) for update in updates)
    assert without == unspellable == plain
    assert favoured.count(term) > plain.count(term)


@pytest.mark.parametrize("kind", KINDS)
def test_terms_can_change_between_any_two_steps(kind):
    model, term = transducer(kind), TERMS[kind]
    parts = cut(speech("sample"), 1_000)

    def heard(first, later=None):
        state, pieces = model.open(0, Guidance(terms=first)), []
        for number, part in enumerate(parts):
            if later is not None:
                model.retune(state, Guidance(terms=(*later, f"unspellable {number}")))
            pieces += model.step([(state, Chunk(part, None, 0, closes=part is parts[-1]))])[0].settled
        return pieces

    assert heard((), (term,)) == heard((term,)) != heard(()) == heard((term,), ())


def test_terms_are_prepared_by_a_step_and_go_with_their_stream():
    model, chunk = transducer("zipformer2"), Chunk(speech("yes"), None, 0, closes=True)
    guidance = Guidance(terms=tuple(f"{number} fido" * 10 for number in range(500)))
    model.step([(model.open(0, Guidance(terms=("fido",))), chunk)])
    tracemalloc.start()
    try:
        state = model.open(0, guidance)
        model.retune(state, guidance)
        _, peak_on_the_loop = tracemalloc.get_traced_memory()
        model.step([(state, chunk)])
        held, _ = tracemalloc.get_traced_memory()
        del state
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert max(peak_on_the_loop, left) < 30_000 < held < 500_000


def reported(model, language):
    return model.step([(model.open(0, Guidance(language)), Chunk(speech("yes"), None, 0, closes=True))])[0].language


@pytest.mark.parametrize(
    ("name", "taken", "language", "refused"),
    [
        ("someone/sherpa-onnx-streaming-zipformer-en-2023-06-26", "en-GB", "en", "de"),
        ("sherpa-onnx-nemotron-speech-streaming-en-0.6b-560ms-2026-04-25", "en", "en", "fr"),
        ("/models/sherpa-onnx-streaming-zipformer-korean-2024-06-16/", "ko", "ko", "en"),
        ("sherpa-onnx-streaming-zipformer-bilingual-zh-en-2023-02-20", "zh-CN", "und", "de"),
        ("my-model-it-works", "de", "und", "ja"),  # Only its tokens tell anything, and they are all Latin.
    ],
)
def test_a_model_that_cannot_be_told_its_language_never_claims_the_one_asked_for(name, taken, language, refused):
    model = transducer("zipformer2", name=name)
    assert reported(model, taken) == reported(model, "auto") == language
    with pytest.raises(SettingsError, match=f"has no language '{refused}'"):
        model.check(Guidance(refused))


def test_a_folder_can_list_its_languages(tmp_path):
    folder = shutil.copytree(FIXTURES / "nemo", tmp_path / "model")
    (folder / "languages.txt").write_text("nb-NO\n")
    model = transducer(folder, name="sherpa-onnx-streaming-zipformer-en-2023-06-26")
    assert reported(model, "auto") == reported(model, "nb") == "no"
    with pytest.raises(SettingsError, match="has no language 'en'; use auto or one of no"):
        model.check(Guidance("en"))
    (folder / "languages.txt").write_text("Norwegian\n")
    with pytest.raises(ModelError, match=r"languages\.txt must hold language codes"):
        transducer(folder)


def test_terms_raise_a_beginning_a_little_and_a_continuation_much():
    pieces = [b" KU", b" COO", b"BER", b"PER", b"NETES", "文".encode(), b""]
    terms = TermBoost(["Kubernetes", "文"], Spellings(dict(enumerate(pieces))))

    def chosen(best, rival, probability):
        probabilities = np.where(terms.asked == rival, probability, 0).astype(np.float32)
        return terms.choose(best, 0.6, probabilities)[0]

    assert sorted(terms.asked) == [0, 5]
    assert (chosen(1, 0, 0.35), chosen(1, 0, 0.1), chosen(3, 2, 0.3)) == (0, 1, 3)
    terms.follow(b" KU")
    assert (chosen(3, 2, 0.1), chosen(3, 2, 0.01)) == (2, 3)
    terms.follow(b"PER")
    assert sorted(terms.asked) == [0, 5]


def test_translation_is_refused_by_name():
    with pytest.raises(SettingsError, match="test was not trained to translate; use Whisper"):
        transducer("nemo").check(Guidance(translate=True))


@pytest.mark.parametrize("kind", KINDS)
def test_a_moved_stream_hears_nothing_of_its_new_slots_last_owner(kind):
    model, first, second = transducer(kind), speech("phone"), speech("sample")
    moved, other = model.open(0, Guidance()), model.open(1, Guidance())
    model.step([(moved, Chunk(first, None, 0, closes=True)), (other, Chunk(speech("german"), None, 0, closes=False))])
    model.move(moved, 1)
    model.step([(model.open(0, Guidance()), Chunk(first, None, 0, closes=False))])
    (update,) = model.step([(moved, Chunk(second, None, 0, closes=True))])
    assert text(update.settled) == expected(kind, "sample").text.strip()
    assert update.settled[0].start_sample >= len(first)


def test_an_encoder_with_external_weights_loads_from_a_folder_of_links(tmp_path):
    """The hub's cache names each file by its hash, and a snapshot links to them."""
    export = shutil.copytree(FIXTURES / "nemo", tmp_path / "export")
    graph = export / "encoder.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="encoder.data")
    (snapshot := tmp_path / "snapshot").mkdir()
    for index, path in enumerate(sorted(export.iterdir())):
        (blobs := tmp_path / "blobs" / str(index)).mkdir(parents=True)
        (snapshot / path.name).symlink_to(path.rename(blobs / "hash"))
    assert text(decode(transducer(snapshot), ["phone"])[0]) == expected("nemo", "phone").text.strip()
    (snapshot / "encoder.data").unlink()
    with pytest.raises(ModelError, match=r"lacks encoder\.data"):
        transducer(snapshot)


def test_a_multilingual_model_is_told_its_language():
    kind = "nemo_multilingual"
    model = transducer(kind)
    texts = {language: text(decode(model, ["sample"], language=language)[0]) for language in ("de", "en_US", "auto")}
    assert [*texts.values()] == [expected(kind, "sample", each).text.strip() for each in ("de-DE", "en-US", None)]
    assert len(set(texts.values())) == 3
    with pytest.raises(SettingsError, match="de-de"):
        model.check(Guidance("ja"))


@pytest.mark.parametrize("kind", KINDS)
def test_without_endpointing_the_command_hears_every_frame(kind):
    arguments = ["--model", FIXTURES / kind, "--no-endpointing", "--language", "en"]
    done = streamd("transcribe", ITEMS["sample"].audio, *arguments)
    assert done.stdout.split() == expected(kind, "sample").text.split()


async def test_the_daemon_serves_a_transducer_and_ends_segments_at_pauses():
    audio = cut(pcm(speech("sentence"), silence(2), speech("phone")), 6_400)
    async with local_daemon(["--model", str(FIXTURES / "zipformer2")]) as daemon:
        messages, _ = await converse(daemon.url, [*audio, END], pace=0.02)
    assert transcript(messages)
    assert [message["type"] for message in messages].count("final") >= 2


def test_bench_compares_with_sherpa_onnx():
    done = streamd("bench", "--model", FIXTURES / "zipformer2", "--seconds", "2", "--format", "json")
    figures = json.loads(done.stdout)
    assert [*figures["throughput"]] == ["1", "8", "32"]
    assert all(figures["stages"]["8"][stage] > 0 for stage in ("encoder", "decoder", "joiner", "state"))


def test_files_are_chosen_and_never_converted(tmp_path):
    folder = shutil.copytree(FIXTURES / "nemo", tmp_path / "model")
    with pytest.raises(ModelError, match="does not quantise"):
        find_files(folder, "int8", on_gpu=False)
    shutil.copy(folder / "encoder.onnx", folder / "encoder.int8.onnx")
    assert find_files(folder, "auto", on_gpu=False).encoder.name == "encoder.onnx"
    assert find_files(folder, "int8", on_gpu=False).encoder.name == "encoder.int8.onnx"
    (folder / "encoder.onnx").unlink()
    with pytest.raises(ModelError, match="no float encoder"):
        find_files(folder, "auto", on_gpu=True)
    (folder / "encoder.int8.onnx").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="fetch it again"):
        transducer(folder)


def test_tokens_as_windows_saves_them(tmp_path):
    (tmp_path / "tokens.txt").write_bytes("\ufeff<blk> 0\r\n 1\r\n▁é 2\r\n<0xE4> 3\r\n<en-US> 4\r\n\r\n".encode())
    pieces = [symbol_bytes(symbol) for symbol in read_symbols(tmp_path / "tokens.txt").values()]
    assert pieces == [b"", b" ", " é".encode(), b"\xe4", b""]
