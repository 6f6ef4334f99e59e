"""How the commands read WAV files."""

import struct
import wave

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import save
from test_input_files import as_read, identity, refusal

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
RANDOM = np.random.default_rng(6)
LEVELS = RANDOM.integers(-32768, 32768, (50, 2)).astype("<i2")
LEFT, RIGHT = LEVELS.T / 32768


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def wav(data, channels, bits=16, tag=PCM, extensible=False, rate=16000):
    frame = channels * bits // 8
    form = struct.pack(
        "<HHIIHH", EXTENSIBLE if extensible else tag, channels, rate, rate * frame, frame, bits
    )
    if extensible:
        form += struct.pack("<HHIH", 22, bits, 0, tag) + bytes.fromhex(
            "000000001000800000aa00389b71"
        )
    parts = (
        chunk(b"fmt ", form)
        + chunk(b"note", b"odd")
        + chunk(b"data", data)
        + chunk(b"id3 ", b"tags")
    )
    return chunk(b"RIFF", b"WAVE" + parts)


MONO, STEREO = wav(LEVELS[:, 0].tobytes(), 1), wav(LEVELS.tobytes(), 2)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("bits", [8, 16, 24, 32])
def test_integer_samples_are_scaled_to_one(skiff, bits, extensible):
    top = 2 ** (bits - 1)
    levels = np.concatenate([[-top, 0, top - 1], RANDOM.integers(-top, top, 57)]).reshape(20, 3)
    stored = (levels + (128 if bits == 8 else 0)).astype("<i4").view("u1").reshape(-1, 4)
    content = wav(stored[:, : bits // 8].tobytes(), 3, bits, PCM, extensible)
    result = as_read(skiff, "x.WAV", content, [3, "n"])
    np.testing.assert_array_equal(result, (levels.T / top).astype(np.float32))


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("bits", [32, 64])
def test_float_samples_stay_as_they_are(skiff, bits, extensible):
    samples = RANDOM.normal(size=40).astype(f"<f{bits // 8}")
    result = as_read(skiff, "x.wav", wav(samples.tobytes(), 1, bits, FLOAT, extensible), ["n"])
    np.testing.assert_array_equal(result, samples.astype(np.float32))


def test_telephone_encodings_are_expanded(skiff):
    """The largest levels and those next to silence, from G.711."""
    for tag, codes, levels in (
        (6, b"\xaa\x2a\xd5\x55", [32256, -32256, 8, -8]),
        (7, b"\x80\x00\xfe\x7e", [32124, -32124, 8, -8]),
    ):
        result = as_read(skiff, "x.wav", wav(codes, 1, 8, tag), ["n"], dtype="i2")
        np.testing.assert_array_equal(result, levels)


def test_real_speech_is_read_as_python_reads_it(skiff, data):
    path = data / "inputs" / "silero_speech.wav"
    with wave.open(str(path)) as sound:
        levels = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
    result = as_read(skiff, "x", path.read_bytes(), ["n"], dtype="i2")
    np.testing.assert_array_equal(result, levels)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000])
def test_a_recording_that_was_written_to_a_pipe(skiff, size):
    unknown = struct.pack("<I", size)
    content = b"RIFF" + unknown + MONO[8:36] + b"data" + unknown + LEVELS[:, 0].tobytes()
    np.testing.assert_array_equal(as_read(skiff, "x.wav", content, ["n"]), LEFT)


@pytest.mark.parametrize(
    "content, shape, flags, expected",
    [
        (MONO, [50], [], LEFT),
        (MONO, ["batch", "n"], [], [LEFT]),
        (MONO, ["batch", 50], [], [LEFT]),
        (MONO, ["batch", 1, "n"], [], [[LEFT]]),
        (MONO, [1, "n", 1], [], LEFT[None, :, None]),
        (STEREO, ["batch", "channels", "n"], [], [[LEFT, RIGHT]]),
        (STEREO, [1, "channels", 50], [], [[LEFT, RIGHT]]),
        (STEREO, ["n", 2], [], LEVELS / 32768),
        (STEREO, ["batch", "n"], ["--shape", "2x50"], [LEFT, RIGHT]),
        (STEREO, [1, "n"], ["--channel", 1], [RIGHT]),
        (STEREO, [1, "n"], ["--channel", "mean"], [(LEFT + RIGHT) / 2]),
        (MONO, [1, 20], ["--fit-length"], [LEFT[:20]]),
        (STEREO, [60, 2], ["--fit-length"], np.pad(LEVELS / 32768, [(0, 10), (0, 0)])),
    ],
    ids=range(13),
)
def test_the_shape_places_time_and_channels(skiff, content, shape, flags, expected):
    result = as_read(skiff, "x.wav", content, shape, *flags)
    np.testing.assert_array_equal(result, np.float32(expected), strict=True)


@pytest.mark.parametrize(
    "content, shape, flags, words",
    [
        (STEREO, ["batch", "n"], [], "--channel mean"),
        (MONO, [1, 2, "n"], [], "gives 1 channel(s), but the shape [1,2,-1] takes 2"),
        (STEREO, [1, "n"], ["--channel", 2], "has 2 channel(s)"),
        (MONO, [1, 16000], [], "50 samples long at 16000 Hz"),
        (MONO, [1, 80, "frames"], ["--fit-length"], "spectrogram"),
        (MONO, [1, 49, 10, 1], ["--fit-length"], "spectrogram"),
        (MONO, [], [], "one recording's samples"),
        (MONO[:-40], ["n"], [], "truncated"),
        (MONO.replace(b"fmt ", b"what"), ["n"], [], "damaged"),
        (wav(b"", 1), ["n"], [], "no samples"),
        (wav(bytes(100), 1, tag=0x55), ["n"], [], "convert it to PCM"),
        (wav(bytes(600), 1, 4, tag=0x11), ["n"], [], "convert it to PCM"),
        (wav(bytes(510), 255), ["n"], [], "gives 255 channel(s)"),
        (MONO[:32] + struct.pack("<HH", 4, 24) + MONO[36:], ["n"], [], "4 bytes to a frame"),
        (MONO[:36] + b"data" + bytes(4) + LEVELS.tobytes(), ["n"], [], "never finished"),
        (chunk(b"RIFF", MONO[8:36] + chunk(b"data", b"")) + bytes(99), ["n"], [], "never finished"),
    ],
    ids=range(16),
)
def test_what_is_ambiguous_or_damaged_is_refused(skiff, content, shape, flags, words):
    assert words in refusal(skiff, "x.wav", content, shape, *flags)


def test_the_sample_rate_is_checked_or_told(skiff):
    (skiff.folder / "x.wav").write_bytes(MONO)
    flags = ["--input", skiff.folder / "x.wav"]
    assert "at its own 16000 Hz" in skiff("run", identity(skiff, ["n"]), *flags).stderr
    model = onnx.load(identity(skiff, ["n"]))
    helper.set_model_props(model, {"sample_rate": "16000"})
    assert skiff("run", save(skiff, model), *flags).stderr == ""
    helper.set_model_props(model, {"sample_rate": "8000"})
    assert "says 8000; resample" in skiff.refusal("run", save(skiff, model), *flags)
    assert "float, quantized and int16" in skiff.refusal(
        "run", identity(skiff, ["n"], "i8"), *flags
    )


def test_recordings_of_one_rate_calibrate(skiff):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 50]) for name in "xy")
    weights = numpy_helper.from_array(RANDOM.normal(size=(50, 50)).astype(np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    model = save(skiff, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
    folder = skiff.folder / "sounds"
    folder.mkdir()
    (folder / "a.wav").write_bytes(MONO)
    (folder / "b.wav").write_bytes(STEREO)
    arguments = [
        "quantize",
        model,
        "--calibration",
        folder,
        "--channel",
        0,
        "-o",
        folder.with_suffix(".ms"),
    ]
    assert skiff.json(*arguments)["samples"] == 2
    (folder / "c.wav").write_bytes(wav(bytes(100), 1, rate=44100))
    assert "c.wav has 44100 Hz" in skiff.refusal(*arguments)
