"""Finds the lines of a file that are nearest in meaning to a question. It needs tokenizers 1.

optimum-cli export onnx --library transformers --model sentence-transformers/all-MiniLM-L6-v2 minilm
python search.py minilm/model.onnx minilm/tokenizer.json lines.txt "When does the boat go?"
"""

import sys
from pathlib import Path

import numpy as np
import skiff
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation


def read_lines(path: str) -> list[str]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if "\0" in text:  # as in UTF-16
            raise UnicodeError
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeError:
        sys.exit(f"{path} is not text in UTF-8")
    if not text.strip():
        sys.exit(f"{path} has no lines")
    return [line.strip() for line in text.splitlines() if line.strip()]


def show(line: str) -> None:
    """In UTF-8, since the locale's encoding may lack some of the characters."""
    sys.stdout.buffer.write(f"{line}\n".encode())


def main(model: str, vocabulary: str, path: str, question: str) -> None:
    lines = read_lines(path)
    session = skiff.InferenceSession(model, threads=0)
    described = Tokenizer.from_file(vocabulary)
    described.padding = None  # one plan serves every length
    described.truncation = Truncation(max_length=256)
    tokenizer = described.compile()

    def embed(sentence: str) -> NDArray[np.float32]:
        tokens = tokenizer.encode(sentence)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {port.name: [known[port.name]] for port in session.get_inputs()}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    wanted = embed(question)
    for score, line in sorted(((embed(line) @ wanted, line) for line in lines), reverse=True)[:3]:
        show(f"{score:.2f}  {line}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 5 else sys.exit(__doc__)
