"""Speaks a sentence into a WAV file with a Piper voice. It needs the program espeak-ng.

A voice is VOICE.onnx and VOICE.onnx.json, as in rhasspy/piper-voices on Hugging Face.

python speak.py VOICE.onnx "The ferry leaves at dawn." ferry.wav
"""

import json
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
import skiff


def phonemes_of(sentence: str, language: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", language]
    try:
        done = subprocess.run(command, input=sentence.encode(), stdout=subprocess.PIPE, check=True)
    except FileNotFoundError:
        sys.exit("the program espeak-ng is not installed")
    # It writes a line for each clause, and drops the punctuation.
    return ", ".join(line.strip() for line in done.stdout.decode().strip().splitlines()) + "."


def main(voice: str, sentence: str, path: str) -> None:
    config = json.loads(Path(f"{voice}.json").read_bytes())
    table, settings = config["phoneme_id_map"], config["inference"]
    # ^ and $ mark the ends, and _ stands between any two phonemes.
    known = [each for each in phonemes_of(sentence, config["espeak"]["voice"]) if each in table]
    ids = [number for each in "_".join(["^", *known, "$"]) for number in table[each]]

    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
    feed: dict[str, Any] = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
    if config["num_speakers"] > 1:
        feed["sid"] = [0]
    samples = skiff.InferenceSession(voice, threads=0).run(None, feed)[0].ravel()

    with wave.open(path, "wb") as file:
        file.setparams((1, 2, config["audio"]["sample_rate"], len(samples), "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
