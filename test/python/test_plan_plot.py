"""The picture of a memory plan."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
from ms_2019 import Subgraph, save

SVG = "{http://www.w3.org/2000/svg}"


def test_plot_draws_buffers_apart_and_marks_the_bound(skiff, data, tmp_path):
    model = data / "models" / "ultraface_rfb_320.onnx"
    figures = skiff.json("inspect", model, "--plot", tmp_path / "plan.svg")
    picture = ElementTree.parse(tmp_path / "plan.svg")
    words = " ".join(each.text for each in picture.iter(SVG + "text"))
    assert f"lower bound: {figures['lower_bound_bytes']} bytes" in words
    assert "peak at node" in words
    buffers = []
    for box in picture.iter(SVG + "rect"):
        if title := box.findtext(SVG + "title"):
            size, offset = map(int, re.search(r": (\d+) bytes at offset (\d+)", title).groups())
            left = float(box.get("x"))
            buffers.append((left, left + float(box.get("width")) - 0.1, offset, offset + size))
    assert len(buffers) > 20
    assert 0 < figures["arena_bytes"] - max(each[3] for each in buffers) <= 128
    for a, b in itertools.combinations(buffers, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2]


def test_names_stay_text_in_the_plot(skiff, tmp_path):
    graph = Subgraph()
    graph.outputs = [graph.tensor([4])]
    graph.node("Exp", [graph.input(np.zeros(4, np.float32))], graph.outputs, name=b"<g>&\x01\xff")
    skiff("inspect", save(tmp_path / "model.ms", graph), "--plot", tmp_path / "plan.svg")
    picture = ElementTree.parse(tmp_path / "plan.svg")
    assert any("<g>&" in each.text for each in picture.iter(SVG + "title"))
