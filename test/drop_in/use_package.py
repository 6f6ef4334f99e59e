"""use_package.py RUNTIME PACKAGE FOLDER: uses a package as its README does, on one runtime.

Writes FOLDER/RUNTIME.npz. The process has only that runtime, under the name `onnxruntime`.
"""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
LINES = ["The ferry leaves at 7:45", "Invoice 20931, total 118.40", "Keep to the left of the buoy"]


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    engine = RapidOCR()
    results = {}
    # The second page has another size and is upside down, which the classifier must notice.
    for page, (size, angle) in enumerate([((640, 240), 0), ((560, 330), 180)]):
        picture = Image.new("RGB", size, "white")
        for row, line in enumerate(LINES):
            font = ImageFont.load_default(30 + 2 * row)
            ImageDraw.Draw(picture).text((20, 20 + 70 * row), line, "black", font)
        found = engine(picture.rotate(angle))
        results |= {f"text{page}": found.txts, f"boxes{page}": found.boxes}
        results[f"scores{page}"] = found.scores
    return results


def magika(folder):
    from magika import Magika

    names = ["README.md", "build.sh", "CMakeLists.txt", "examples/demo/star.png", "LICENSE"]
    names += [
        "runtime/session/session.cpp",
        "bindings/java/dev/skiff/Session.java",
        "pyproject.toml",
    ]
    engine = Magika()
    found = engine.identify_paths([ROOT / name for name in names] + [Path(__file__)])
    found.append(engine.identify_bytes(json.dumps({"lines": LINES}, indent=2).encode()))
    return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}


def silero_vad(folder):
    import librosa
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    def speech(rate):
        parts = []
        for line in LINES:
            subprocess.run(["espeak-ng", "-w", folder / "line.wav", line], check=True)
            parts += [np.zeros(rate, np.float32), librosa.load(folder / "line.wav", sr=rate)[0]]
        return torch.from_numpy(np.concatenate(parts))

    results = {}
    audio = {rate: speech(rate) for rate in (16000, 8000)}
    models = {opset: load_silero_vad(onnx=True, opset_version=opset) for opset in (16, 15)}
    for opset, rate in [(16, 16000), (16, 8000), (15, 16000)]:
        spans = get_speech_timestamps(audio[rate], models[opset], sampling_rate=rate)
        results[f"spans_{opset}_{rate}"] = [(span["start"], span["end"]) for span in spans]
        batch = torch.stack([audio[rate], audio[rate].flip(0)])
        results[f"speech_{opset}_{rate}"] = models[opset].audio_forward(batch, rate).numpy()
    results["sequence"] = load_silero_vad(sequence=True).audio_forward(audio[16000].numpy())
    return results


def basic_pitch(folder):
    import soundfile
    from basic_pitch.inference import predict

    time = np.arange(22050) / 22050
    tones = []
    for note in (60, 64, 67, 72):
        phase = 2 * np.pi * 440 * 2 ** ((note - 69) / 12) * time
        tones.append(sum(np.sin(k * phase) / k**2 for k in (1, 2, 3)) * np.exp(-3 * time) / 2)
    noise = np.random.default_rng(0).normal(0, 1e-3, 4 * time.size)
    soundfile.write(folder / "chord.wav", np.concatenate(tones) + noise, 22050)
    activations, _, notes = predict(folder / "chord.wav")
    return activations | {
        "pitches": [pitch for _, _, pitch, _, _ in notes],
        "times": [(start, end) for start, end, *_ in notes],
    }


def piper(folder):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )

    def say(line, **scales):
        chunks = voice.synthesize(line, SynthesisConfig(normalize_audio=False, **scales))
        return np.concatenate([chunk.audio_float_array for chunk in chunks])

    # With its noise, no two runtimes or runs give the same samples.
    noisy = say(LINES[0])
    results = {
        f"line{n}": say(line, noise_scale=0, noise_w_scale=0) for n, line in enumerate(LINES)
    }
    lasts_as_long = 0.5 < noisy.size / results["line0"].size < 2
    return results | {"noisy_is_audible": lasts_as_long and 0.05 < np.abs(noisy).max() < 1.01}


if __name__ == "__main__":
    runtime, package, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["onnxruntime"] = importlib.import_module(runtime)
    np.savez(folder / f"{runtime}.npz", **globals()[package](folder))
    has_peer = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    assert has_peer == (runtime == "onnxruntime")
