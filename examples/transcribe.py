"""Transcribes a WAV file of 16-bit samples at 16 kHz with Whisper. It needs tokenizers 1.

optimum-cli export onnx --model openai/whisper-tiny whisper
python transcribe.py whisper speech.wav [LANGUAGE]
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
import skiff
from numpy.typing import NDArray
from tokenizers import Tokenizer

RATE, WINDOW, HOP, CLIP = 16000, 400, 160, 30 * 16000
LONGEST_TEXT = 448


def read_samples(path: str) -> NDArray[np.float64]:
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth()) != (RATE, 2):
            sys.exit(f"{path} must hold 16-bit samples at {RATE} Hz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.reshape(-1, file.getnchannels()).mean(axis=1) / 32768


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


def main(folder: str, path: str, language: str = "en") -> None:
    samples = read_samples(path)
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    bands = json.loads(Path(folder, "config.json").read_text())["num_mel_bins"]
    words = ("startoftranscript", language, "transcribe", "notimestamps", "endoftext")
    known = tokenizer.get_vocab()
    if f"<|{language}|>" not in known:
        sys.exit(f"the model does not know the language {language}")
    *prompt, end = (known[f"<|{word}|>"] for word in words)

    generator = skiff.Generator(folder, context=LONGEST_TEXT, threads=0)
    for start in range(0, len(samples), CLIP):
        generator.encode(log_mel(samples[start : start + CLIP], bands))
        tokens = generator.generate(prompt, LONGEST_TEXT - len(prompt), stop=end)
        print(tokenizer.decode(list(tokens), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
