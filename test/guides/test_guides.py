"""Follows each guide of docs/guides/ from top to bottom. See `.ci/run guides`.

Every `sh` block runs as it stands, in one shell that starts in the checkout. A block whose first
line names a file is saved under that name. The shell has a new home folder, and a new virtual
environment that borrows PyTorch from GUIDES_PYTHON, since PyPI's brings gigabytes of CUDA. The
Raspberry Pi is QEMU.
"""

import os
import re
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("SKIFF_TEST_DATA", ROOT.parent / "shared"))
PRELUDE = """set -euo pipefail
"$GUIDES_PYTHON" -m venv ~/venv
. ~/venv/bin/activate
export PIP_CONSTRAINT=$PWD/test/guides/constraints.txt
export PYTHONPATH=$("$GUIDES_PYTHON" -c 'import site; print(*site.getsitepackages())')
mkdir ~/pi
scp() { [ "${*: -1}" = pi: ] && cp "${@:1:$#-1}" ~/pi; }
ssh() { [ "$1" = pi ] && (cd ~/pi && QEMU_CPU=cortex-a76 "$SKIFF_QEMU_AARCH64" "${@:2}"); }
"""


def script_of(guide):
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    parts = [PRELUDE]
    for language, source in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "text":  # for a platform that is not here
            continue
        if language != "sh":
            name = re.match(r"(?:#|//) (\w+\.\w+)\n", source)[1]
            source = f"cat > {name} << 'END'\n{source}END\n"
        parts.append(source)
    return "".join(parts)


@pytest.fixture
def home(tmp_path):
    # The settings of pip and the caches stay, but nothing is installed into the real home.
    for path in Path.home().glob(".*"):
        if path.name != ".local":
            (tmp_path / path.name).symlink_to(path)
    Image.open(DATA / "inputs" / "cat.bmp").save(tmp_path / "photo.jpg")
    yield tmp_path
    shutil.rmtree(tmp_path)


def follow(guide, home, afterwards=""):
    """Returns what its commands print."""
    (home / "guide.sh").write_text(script_of(guide) + afterwards)
    # Under its usual path, the cache has the dependencies and the compiled objects.
    done = subprocess.run(
        ["bash", "-x", home / "guide.sh"],
        cwd=ROOT,
        env={"XDG_CACHE_HOME": str(Path.home() / ".cache"), **os.environ, "HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def test_every_guide_is_followed():
    names = {path.stem.replace("-", "_") for path in (ROOT / "docs" / "guides").glob("*.md")}
    assert names and {f"test_{name}" for name in names} <= globals().keys()


ASK_PYTORCH = """python - << 'END'
import numpy, timm, torch
pixels = numpy.fromfile("photo.rgb", numpy.uint8).reshape(1, 224, 224, 3) / 255
image = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(0, 3, 1, 2)
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
print("PyTorch: class", int(model(image.float()).argmax()))
END
"""


def test_pytorch_to_app(home):
    for earlier in ("skiff.jar", "libskiff_jni.so"):  # the guide must build them itself
        (ROOT / "build" / "lib" / earlier).unlink(missing_ok=True)
    printed = follow("pytorch-to-app", home, ASK_PYTORCH)
    classes = dict(re.findall(r"^(\w+): class (\d+)$", printed, re.MULTILINE))
    assert classes == dict.fromkeys(["C", "Java", "PyTorch"], classes["PyTorch"])
    label = (home / "classifier" / "labels.txt").read_text().splitlines()[int(classes["C"])]
    assert "cat" in label and label in printed


def test_raspberry_pi(home):
    folder = home / "classifier"
    (folder / "photos").mkdir(parents=True)
    # An emulator takes minutes for the first guide's network.
    shutil.copy(DATA / "models" / "ultraface_rfb_320.onnx", folder / "model.onnx")
    for name in ("face.jpg", "grace_hopper.bmp", "cat.bmp", "squat.bmp"):
        shutil.copy(DATA / "inputs" / name, folder / "photos")
    printed = follow("raspberry-pi", home)
    assert (folder / "int8.ms").stat().st_size < (folder / "float.ms").stat().st_size / 2
    assert "neon/int8_conv_dot" in printed
    assert any((home / "pi" / "skiff-cache").iterdir())


def test_assistant(home):
    printed = follow("assistant", home)
    folder = home / "assistant"
    # Piper draws random numbers, so a word may be misheard, and the answer varies with that.
    heard = re.findall(r"\w+", (folder / "question.txt").read_text().lower())
    assert len({"what", "is", "the", "capital", "of", "italy"}.intersection(heard)) >= 3
    assert (folder / "answer.txt").read_text().strip()
    assert re.search("Paris.*Madrid.*Berlin", printed, re.DOTALL)
    with wave.open(str(folder / "answer.wav")) as answer:
        assert answer.getnframes() > answer.getframerate() / 4


def test_switching(home):
    folder, random = home / "mine", np.random.default_rng(0)
    folder.mkdir()
    shutil.copy(DATA / "models" / "yunet_n_dynamic.onnx", folder / "model.onnx")
    shutil.copy(DATA / "models" / "mlperf_resnet8_f32.tflite", folder / "model.tflite")
    np.savez(folder / "onnx.npz", input=random.random((1, 3, 160, 192), np.float32) * 255)
    np.savez(folder / "tflite.npz", random.random((1, 32, 32, 3), np.float32) * 255)
    differences = re.findall(r"^largest difference: (.*)$", follow("switching", home), re.MULTILINE)
    assert len(differences) == 2 and all(float(each) < 1e-4 for each in differences)
