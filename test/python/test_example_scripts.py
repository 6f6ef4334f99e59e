"""How the Python examples read the files that users bring."""

import io
import runpy
import sys

import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="module")
def transcribe(root, package):
    return runpy.run_path(root / "examples/transcribe.py")


@pytest.fixture(scope="module")
def search(root, package):
    return runpy.run_path(root / "examples/search.py")


def tone(hertz, rate, seconds):
    return 0.25 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


@pytest.mark.parametrize(
    "rate, channels, form, subtype",
    [
        (16000, 1, "WAV", "PCM_16"),
        (8000, 1, "WAV", "PCM_U8"),
        (22050, 1, "WAV", "PCM_16"),
        (44100, 2, "WAV", "FLOAT"),
        (48000, 6, "WAVEX", "PCM_24"),
    ],
)
def test_recordings_become_one_channel_at_16_khz(
    transcribe, tmp_path, rate, channels, form, subtype
):
    # The channels differ, and a tone above 8 kHz must not fold back.
    gains = np.arange(1, channels + 1) * 2 / (channels + 1)
    samples = tone(440, rate, 31) + (rate > 20000) * tone(9000, rate, 31)
    soundfile.write(tmp_path / "a.wav", samples[:, None] * gains, rate, subtype, format=form)
    clips = list(transcribe["read_clips"](tmp_path / "a.wav"))
    assert list(map(len, clips)) == [30 * 16000, 16000]
    step = 2**-6 if subtype == "PCM_U8" else 2**-13
    np.testing.assert_allclose(np.concatenate(clips), tone(440, 16000, 31), atol=step)


def test_a_file_that_is_no_recording_is_named(transcribe, tmp_path):
    (tmp_path / "text.wav").write_text("no sound")
    for name, words in (("text.wav", "not recognised"), ("none.wav", "No such file")):
        with pytest.raises(SystemExit, match=f"{name}: .*{words}"):
            list(transcribe["read_clips"](tmp_path / name))


def test_output_is_utf8_in_any_locale_and_has_no_controls(transcribe, search, monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "ascii"))
    transcribe["show"]("é\x1b[2J\x9b\u202e世")
    search["show"]("Café")
    assert written.getvalue().decode() == "é [2J  世\nCafé\n"


def test_the_lines_to_search(search, tmp_path):
    read_lines = search["read_lines"]
    path = tmp_path / "lines.txt"
    path.write_text("Café \n\nBoat", "utf-8-sig", newline="\r\n")
    assert read_lines(path) == ["Café", "Boat"]
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path.write_text("Boat\n" + "Café" * (encoding == "cp1252"), encoding)
        with pytest.raises(SystemExit, match="is not text in UTF-8"):
            read_lines(path)
    path.write_text("\n")
    with pytest.raises(SystemExit, match="has no lines"):
        read_lines(path)
