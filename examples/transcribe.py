"""Transcribes a recording, such as a WAV file, with Whisper. It needs soundfile and tokenizers 1.

optimum-cli export onnx --model openai/whisper-tiny whisper
python transcribe.py whisper speech.wav [LANGUAGE]
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skiff
import soundfile
from numpy.typing import NDArray
from tokenizers import Tokenizer

RATE, WINDOW, HOP, CLIP = 16000, 400, 160, 30 * 16000
LONGEST_TEXT = 448


def read_clips(path: str) -> Iterator[NDArray[np.float64]]:
    """Up to 30 seconds at a time, as one channel at 16 kHz."""
    try:
        with open(path, "rb") as raw, soundfile.SoundFile(raw) as file:
            while len(samples := file.read(30 * file.samplerate, always_2d=True).mean(axis=1)):
                # Cutting or padding the spectrum changes the rate without aliasing.
                count = max(round(len(samples) * RATE / file.samplerate), 1)
                yield np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {path}: {error.error_string}")


def log_mel(samples: NDArray[np.float64], bands: int) -> NDArray[np.float32]:
    """Of 30 seconds, on Slaney's scale: linear up to 1 kHz, which is 15 mel, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    low, middle, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    slopes = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    filters = np.maximum(slopes, 0) * 2 / (high - low)

    padded = np.pad(np.pad(samples, (0, CLIP - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)


def show(text: str) -> None:
    """In UTF-8 whatever the locale, and without the controls that a terminal would obey."""
    line = re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text).strip()
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def main(folder: str, path: str, language: str = "en") -> None:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    bands = json.loads(Path(folder, "config.json").read_bytes())["num_mel_bins"]
    words = ("startoftranscript", language, "transcribe", "notimestamps", "endoftext")
    known = tokenizer.get_vocab()
    if f"<|{language}|>" not in known:
        sys.exit(f"the model does not know the language {language}")
    *prompt, end = (known[f"<|{word}|>"] for word in words)

    generator = skiff.Generator(folder, context=LONGEST_TEXT, threads=0)
    for clip in read_clips(path):
        generator.encode(log_mel(clip, bands))
        tokens = generator.generate(prompt, LONGEST_TEXT - len(prompt), stop=end)
        show(tokenizer.decode(list(tokens), skip_special_tokens=True))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
