"""Real models with state, frame by frame through the C API."""

import subprocess
import wave

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from c_session import CSession
from onnx_graphs import peer_session

CACHES = ["conv_cache", "tra_cache", "inter_cache"]


def samples(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def converted(skiff, source, *flags):
    skiff("convert", source, "-o", skiff.folder / "model.ms", *flags)
    return skiff.folder / "model.ms"


def windows(audio, rate):
    fresh, context = (512, 64) if rate == 16000 else (256, 32)
    padded = np.concatenate([np.zeros(context, np.float32), audio])
    return np.lib.stride_tricks.sliding_window_view(padded, context + fresh)[::fresh, None]


def peer_probabilities(data, frames, rate):
    peer = peer_session(data / "models" / "silero_vad.onnx")
    state, found = np.zeros((2, frames.shape[1], 128), np.float32), []
    for frame in frames:
        probability, state = peer.run(None, {"input": frame, "state": state, "sr": np.array(rate)})
        found.append(probability)
    return np.array(found)


def test_silero_follows_onnx_runtime_at_both_rates_in_one_session(skiff, build, data):
    source = data / "models" / "silero_vad.onnx"
    session = CSession(build, converted(skiff, source, "--state", "stateN=state"))
    audio = samples(data / "inputs" / "silero_speech.wav")
    narrow = windows((audio[0::2] + audio[1::2]) / 2, 8000)
    pairs = windows(audio, 16000)[:200].reshape(2, 100, -1).swapaxes(0, 1)
    for rate, frames in [(16000, windows(audio, 16000)), (8000, narrow), (16000, pairs)]:
        session("reset_state")
        ours = np.array([session.run({"input": frame, "sr": rate}) for frame in frames])
        expected = peer_probabilities(data, frames, rate)
        print(rate, frames.shape, "largest difference", np.abs(ours - expected).max())
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-3)
        assert 0.2 < (ours > 0.5).mean() < 0.95


def test_the_commands_take_a_tie(skiff, data):
    source = data / "models" / "silero_vad.onnx"
    frame = windows(samples(data / "inputs" / "silero_speech.wav"), 16000)[20]
    inputs, tie = [frame, np.array(16000)], ["--state", "stateN=state"]
    first, second = peer_probabilities(data, np.array([frame, frame]), 16000)
    probability, state = skiff.run(source, inputs, *tie)
    np.testing.assert_allclose(probability, first, atol=1e-5)
    stored = converted(skiff, source, *tie)
    np.testing.assert_allclose(skiff.run(stored, [frame, state, inputs[1]])[0], second, atol=1e-5)
    assert skiff.json("bench", stored, *skiff.input_flags(inputs), "--runs", 3, "--profile")
    assert "does not have" in skiff.refusal("convert", source, "-o", stored, "--state", "a=state")


def test_the_example_marks_speech(skiff, build, data):
    recording = data / "inputs" / "silero_speech.wav"
    model = converted(skiff, data / "models" / "silero_vad.onnx")
    command = [build / "bin" / "skiff_mark_speech", model, recording]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = peer_probabilities(data, windows(samples(recording), 16000), 16000).ravel()
    middles = (np.arange(len(expected)) + 0.5) * 0.032
    marked = np.zeros(len(expected), bool)
    for start, end in (map(float, line.split()) for line in lines):
        marked |= (middles > start) & (middles < end)
    assert marked[expected > 0.51].all()
    silent = np.lib.stride_tricks.sliding_window_view(expected, 9).max(axis=1) < 0.34
    assert silent.any() and not marked[4:-4][silent].any()
    command[2] = model
    assert "not a WAV" in subprocess.run(command, capture_output=True, text=True).stderr


def enhance(audio, step):
    window = np.sqrt(np.hanning(513)[:-1])
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, 256, "reflect"), 512)[::256]
    result = np.zeros(256 * len(frames) + 256)
    for index, bins in enumerate(np.fft.rfft(frames * window)):
        mix = np.stack([bins.real, bins.imag], -1).astype(np.float32)
        clean = step(mix[None, :, None])[0, :, 0]
        result[256 * index :][:512] += np.fft.irfft(clean[:, 0] + 1j * clean[:, 1]) * window
    return result[256:-256]


def test_gtcrn_gives_the_published_recording(skiff, build, data):
    source = data / "models" / "gtcrn_stream.onnx"
    session = CSession(build, converted(skiff, source), state=[f"{x}_out={x}" for x in CACHES])
    peer = peer_session(source)
    state = {each.name: np.zeros(each.shape, np.float32) for each in peer.get_inputs()[1:]}

    def peer_step(mix):
        clean, *caches = peer.run(None, {"mix": mix, **state})
        state.update(zip(CACHES, caches, strict=True))
        return clean

    noisy = samples(data / "inputs" / "gtcrn_noisy.wav")
    published = samples(data / "inputs" / "gtcrn_enhanced.wav")
    ours = enhance(noisy, lambda mix: session.run({"mix": mix}))
    theirs = enhance(noisy, peer_step)
    error, peer_error = (32768 * np.abs(x - published[: len(x)]).max() for x in (ours, theirs))
    print("steps of 16 bits: ours", error, "ONNX Runtime's", peer_error)
    assert len(ours) > len(published) - 256
    assert error <= max(1, peer_error + 0.05)


@pytest.mark.parametrize("clears", [True, False])
def test_the_tflite_lstm_matches_litert(skiff, build, data, clears):
    source = data / "models" / "tflm_mnist_lstm_f32.tflite"
    session = CSession(build, converted(skiff, source))
    peer = Interpreter(str(source), num_threads=1)
    peer.allocate_tensors()
    (given,), (result,) = peer.get_input_details(), peer.get_output_details()
    pixels = np.fromfile(data / "inputs" / "mnist_test_images.idx", np.uint8, 100 * 784, offset=16)
    for image in pixels.reshape(-1, 1, 28, 28) / np.float32(255):
        if clears:
            peer.reset_all_variables()
            session("reset_state")
        peer.set_tensor(given["index"], image)
        peer.invoke()
        ours = session.run({given["name"]: image})
        np.testing.assert_allclose(ours, peer.get_tensor(result["index"]), rtol=0, atol=1e-4)
