"""Models whose shapes change from call to call, and a seeded stream of inputs for each."""

import json
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from suite import DATA, EXPORTED, PORTRAIT, SHARED, Array, pixels

Tensors = dict[str, Array]
Run = Callable[[Tensors], Tensors]
# Calls `run` a given number of times. It may feed a call's outputs to the next.
Stream = Callable[[Run, Generator, int], None]

PHOTOS = [PORTRAIT, "face.jpg", "squat.bmp", "cat.bmp"]
WORDS = (
    "The small boat left the harbour before sunrise, and the wind carried it along the coast. "
    "By noon we could see the island, where 14 people were waiting with bread and fresh water."
).split()
PHONEMES = (
    "ðə smˈɔːl bˈoʊt lˈɛft ðə hˈɑːɹbɚ bᵻfˌoːɹ sˈʌnɹaɪz, ænd ðə wˈɪnd kˈæɹid ɪɾ ɐlˈɔŋ ðə kˈoʊst. "
    "baɪ nˈuːn wiː kʊd sˈiː ðɪ ˈaɪlənd, wˌɛɹ fˈoːɹtiːn pˈiːpəl wɜː wˈeɪɾɪŋ wɪð bɹˈɛd ænd fɹˈɛʃ "
    "wˈɔːɾɚ."
).split()


@dataclass(frozen=True)
class Workload:
    path: Path
    stream: Stream
    calls: int  # in a turn
    feeds_back: bool = False  # whether outputs must outlive the next call
    tolerance: float = 1e-3  # the largest relative error of an output
    # Where rounding decides a model's values, they are checked on this steadier copy. The model
    # itself must then only give finite values in the right shapes.
    steady_copy: Path | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def files(self) -> list[Path]:
        """The one that is timed comes last."""
        return [self.steady_copy, self.path] if self.steady_copy else [self.path]


def between(random: Generator, low: int, high: int) -> int:
    return int(random.integers(low, high, endpoint=True))


def phrase(words: list[str], random: Generator, low: int, high: int) -> str:
    count = between(random, low, high)
    start = between(random, 0, len(words) - count)
    return " ".join(words[start : start + count])


def channels_first(picture: Array) -> Array:
    return np.ascontiguousarray(picture.transpose(0, 3, 1, 2), np.float32)


def independent(feed: Callable[[Generator], Tensors]) -> Stream:
    def stream(run: Run, random: Generator, calls: int) -> None:
        for _ in range(calls):
            run(feed(random))

    return stream


@independent
def sentences(random: Generator) -> Tensors:
    """5 to 60 tokens: words between BERT's [CLS] and [SEP]."""
    ids = np.array([[101, *random.integers(2000, 20000, between(random, 3, 58)), 102]], np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


@independent
def photos(random: Generator) -> Tensors:
    """Each side is a multiple of 32 from 160 to 640. Blue comes first."""
    height, width = (32 * between(random, 5, 20) for _ in range(2))
    return {"input": channels_first(pixels(random.choice(PHOTOS), height, width)[..., ::-1])}


def printed(lines: list[str], size: int, height: int, width: int | None = None) -> Array:
    """Dark text on paper, from -1 to 1. Without a width it is as wide as its first line."""
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.load_default(size)
    page = Image.new("RGB", (width or int(font.getlength(lines[0])) + 12, height), "ivory")
    ImageDraw.Draw(page).multiline_text((6, 2), "\n".join(lines), "black", font, spacing=size)
    return channels_first(np.asarray(page)[None] / 127.5 - 1)


@independent
def pages(random: Generator) -> Tensors:
    """Each side is a multiple of 32 from 320 to 736."""
    height, width = (32 * between(random, 10, 23) for _ in range(2))
    lines = [phrase(WORDS, random, 2, 10) for _ in range(height // 40)]
    return {"x": printed(lines, 20, height, width)}


@independent
def text_lines(random: Generator) -> Tensors:
    return {"x": printed([phrase(WORDS, random, 2, 10)], 36, 48)}


@independent
def clips(random: Generator) -> Tensors:
    """1 to 5 seconds of speech at 16 kHz, with mean 0 and deviation 1."""
    count = between(random, 16_000, 80_000)
    with wave.open(str(DATA / "inputs" / "silero_speech.wav")) as recording:
        recording.setpos(between(random, 0, recording.getnframes() - count))
        clip = np.frombuffer(recording.readframes(count), "<i2").astype(np.float32)
    return {"input_values": ((clip - clip.mean()) / clip.std())[None]}


def transcript(run: Run, random: Generator, calls: int) -> None:
    """One utterance: the prompt, then a token for each call, with the caches fed back.

    The tokens are drawn, not taken from the logits, so that every runtime does the same work.
    Noise stands in for the encoder's output.
    """
    caches = [
        f"{layer}.{part}.{kind}"
        for layer in range(4)
        for part in ("decoder", "encoder")
        for kind in ("key", "value")
    ]
    feed: Tensors = {
        "input_ids": np.array([[50258, 50259, 50359, 50363]], np.int64),  # transcribe English
        "encoder_hidden_states": random.standard_normal((1, 1500, 384), np.float32),
        "use_cache_branch": np.array([False]),
        **{f"past_key_values.{name}": np.zeros((1, 6, 0, 64), np.float32) for name in caches},
    }
    for call in range(calls):
        outputs = run(feed)
        # Only the first call computes the encoder's keys and values.
        kept = [name for name in caches if call == 0 or "decoder" in name]
        feed = {
            **feed,
            **{f"past_key_values.{name}": outputs[f"present.{name}"] for name in kept},
            "input_ids": random.integers(200, 20000, (1, 1), np.int64),
            "use_cache_branch": np.array([True]),
        }


@independent
def piper_phrases(random: Generator) -> Tensors:
    """3 to 16 words. The first and the last scale are those of the noise."""
    table = json.loads((EXPORTED / "piper.json").read_bytes())["phoneme_id_map"]
    symbols = "_".join(f"^{phrase(PHONEMES, random, 3, 16)}$")
    ids = np.array([[table[each][0] for each in symbols]], np.int64)
    return {
        "input": ids,
        "input_lengths": np.array([ids.size], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


@independent
def kokoro_phrases(random: Generator) -> Tensors:
    """2 to 8 words, in a drawn voice."""
    table = json.loads((EXPORTED / "kokoro.json").read_bytes())["model"]["vocab"]
    symbols = f"${phrase(PHONEMES, random, 2, 8)}$"
    return {
        "input_ids": np.array([[table[each] for each in symbols]], np.int64),
        "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


WORKLOADS = [
    Workload(EXPORTED / "minilm.onnx", sentences, 40),
    # It quantizes its activations anew in each call. The two peers differ by up to 0.17.
    Workload(EXPORTED / "minilm_quantized.onnx", sentences, 40, tolerance=0.25),
    Workload(SHARED / "yunet_n_dynamic.onnx", photos, 40),
    Workload(SHARED / "ppocr_v3_det.onnx", pages, 10),
    Workload(EXPORTED / "ppocr_v6_rec.onnx", text_lines, 10),
    Workload(EXPORTED / "wav2vec2.onnx", clips, 3),
    Workload(EXPORTED / "whisper_tiny_decoder.onnx", transcript, 40, feeds_back=True),
    Workload(EXPORTED / "piper.onnx", piper_phrases, 4),
    Workload(
        EXPORTED / "kokoro.onnx",
        kokoro_phrases,
        2,
        tolerance=0.05,  # it takes sines of angles in the thousands; the peers differ by 0.01
        steady_copy=EXPORTED / "kokoro_without_phase.onnx",
    ),
]
