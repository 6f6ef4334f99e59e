"""Holds the generator's greedy tokens against PyTorch's, for real models in float32.

It is not among the default tests, since it downloads the models, and needs Skiff's package, torch
and transformers. It takes Optimum's exports, each in a folder:

    optimum-cli export onnx --model openai-community/gpt2 gpt2
    python check_real_decoders.py --gpt2 gpt2 --smollm2 ... --t5 ... --whisper ... --wav speech.wav
"""

import argparse
import sys
import wave

import numpy as np
import skiff
import torch
import transformers

TOKENS = 48
STORY = "The old ferry left the harbour at dawn, and"
SENTENCE = (
    "translate English to German: The old ferry left the harbour at dawn, and came back late."
)


def causal(name, text):
    model = transformers.AutoModelForCausalLM.from_pretrained(name).float()
    return model, transformers.AutoTokenizer.from_pretrained(name)(text).input_ids, None


def smollm2(_):
    # Longer than one chunk.
    text = " ".join(f"On day {day} the ferry carried {day * 7 % 31} cars." for day in range(24))
    return causal("HuggingFaceTB/SmolLM2-135M-Instruct", f"{text} {STORY}")


def gpt2(_):
    return causal("openai-community/gpt2", STORY)


def t5(_):
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    source = transformers.AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="np")
    return model, [model.config.decoder_start_token_id], source.input_ids


def whisper(wav):
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor = transformers.AutoProcessor.from_pretrained(name)
    with wave.open(wav) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        source = processor(samples, sampling_rate=file.getframerate(), return_tensors="np")
    words = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return model, processor.tokenizer.convert_tokens_to_ids(words), source.input_features


def agrees(folder, model, prompt, source):
    """Tokens are greedy if each is the best after those before it, which one pass shows."""
    generator = skiff.Generator(folder, len(prompt) + TOKENS)
    if source is not None:
        generator.encode(source)
    tokens = list(generator.generate(prompt, TOKENS, stop=model.config.eos_token_id))
    ids = torch.tensor([prompt + tokens])
    with torch.no_grad():
        result = (
            model(ids) if source is None else model(torch.tensor(source), decoder_input_ids=ids)
        )
    same = tokens == result.logits[0, len(prompt) - 1 : -1].argmax(-1).tolist()
    verdict = "are" if same else "are NOT"
    print(f"{folder}: {len(tokens)} tokens after {len(prompt)} {verdict} those of PyTorch")
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    cases = [smollm2, gpt2, t5, whisper]
    for case in cases:
        parser.add_argument(f"--{case.__name__}", metavar="FOLDER")
    parser.add_argument("--wav", help="for Whisper: 16-bit mono at 16 kHz")
    given = parser.parse_args()
    chosen = [(folder, case) for case in cases if (folder := getattr(given, case.__name__))]
    if not chosen or (given.whisper and not given.wav):
        parser.error("give at least one folder, and --wav with --whisper")
    results = [agrees(folder, *case(given.wav)) for folder, case in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
