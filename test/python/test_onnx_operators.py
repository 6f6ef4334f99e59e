"""What ONNX's own operator tests leave out: other sizes, older opsets and unusual data."""

from itertools import product

import numpy as np
import pytest
from onnx_graphs import Graph, assert_near, floats, ints, save


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


def test_dft_of_any_length_matches_numpy(skiff):
    graph = Graph()
    expected = []
    for length in [*range(1, 34), 58, 97, 400, 512, 1009, 65537]:
        x = graph.input(2, length, 2)
        signal = graph.feeds[x].astype(np.float64) @ [1, 1j]
        real = graph.op("Slice", x, ints(0), ints(1), ints(2))
        graph.output("DFT", x)
        graph.output("DFT", x, np.int64(length + 3), inverse=1)
        graph.output("DFT", real, onesided=1)
        graph.output("DFT", x, np.int64(length + 1), onesided=1, inverse=1)
        graph.output("DFT", x, None, np.int64(0))
        expected += [
            pairs(np.fft.fft(signal)),
            pairs(np.fft.ifft(signal, length + 3)),
            pairs(np.fft.rfft(signal.real)),
            np.fft.irfft(signal, length + 1)[..., None].astype(np.float32),
            pairs(np.fft.fft(signal, axis=0)),
        ]
    assert_near(graph.run(skiff), expected, 1e-6)


def test_stft_takes_the_two_axis_signal_that_pytorch_exports(skiff):
    graph = Graph()
    x, window = graph.input(2, 1000), graph.values(400)
    graph.output("STFT", x, np.int64(160), window, np.int64(400))
    frames = np.lib.stride_tricks.sliding_window_view(graph.feeds[x], 400, 1)[:, ::160]
    assert_near(graph.run(skiff), [pairs(np.fft.rfft(frames * window))])


@pytest.mark.parametrize("length", [16, 20, 400])
def test_a_faint_bin_is_not_zero_and_so_has_a_phase(skiff, length):
    """Exporters write the phase as atan(im / re), which is NaN for a bin of zero."""
    hum = np.float32(0.3 + 0.01 * np.sin(np.arange(20000) / 3000))
    hum[:1000] = 0
    window = np.float32(np.hanning(length + 1)[:-1])
    frames = np.lib.stride_tricks.sliding_window_view(hum, length)[::5]
    graph = Graph()
    graph.output("STFT", graph.feed(hum[None]), np.int64(5), window, np.int64(length))
    graph.output("DFT", graph.feed((frames * window)[..., None]), onesided=1)
    exact = np.fft.rfft(frames * np.float64(window)), np.fft.rfft(np.float64(frames * window))
    for found, expected in zip(graph.run(skiff), exact, strict=True):
        found = found.reshape(*expected.shape, 2)
        assert_near([found], [pairs(expected)])
        assert found.any(-1)[np.abs(expected) > 1e-12].all()


def test_grid_sample_in_every_mode(skiff):
    graph = Graph()
    for shape, modes in (((5, 7), "linear nearest"), ((3, 1, 4), "linear nearest")):
        x = graph.input(2, 3, *shape)
        grid = graph.feed(3 * graph.values(2, *[4] * len(shape), len(shape)))
        for mode, padding, align in product(
            modes.split(), ("zeros", "border", "reflection"), (0, 1)
        ):
            if 1 not in shape or (padding, align) != (
                "reflection",
                1,
            ):  # the peer divides by 0
                graph.output(
                    "GridSample",
                    x,
                    grid,
                    mode=mode,
                    padding_mode=padding,
                    align_corners=align,
                )
    x, grid = graph.input(1, 2, 6, 5), graph.feed(2 * graph.values(1, 5, 5, 2))
    for padding, align in product(("zeros", "reflection"), (0, 1)):
        graph.output(
            "GridSample",
            x,
            grid,
            mode="cubic",
            padding_mode=padding,
            align_corners=align,
        )
    assert_near(graph.run(skiff), graph.peer())


def test_positions_that_are_huge_or_nan_stay_inside_the_image(skiff):
    graph = Graph()
    x = graph.feed(np.ones((1, 1, 4, 4), np.float32))
    wild = floats(np.nan, 0, np.inf, -np.inf, 3e38, -3e38, -1e12, 1e12)
    grid = graph.feed(wild.reshape(1, 2, 2, 2))
    for mode, padding in product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection")):
        graph.output("GridSample", x, grid, mode=mode, padding_mode=padding)
    boxes = np.concatenate([wild, floats(-1e12, -1e12, 1e12, 1e12)]).reshape(3, 4)
    graph.output("RoiAlign", x, graph.feed(boxes), ints(0, 0, 0))
    graph.output(
        "DeformConv",
        x,
        np.ones((1, 1, 3, 3), np.float32),
        graph.feed(np.resize(wild, (1, 18, 2, 2))),
    )
    for y in graph.run(skiff):
        assert np.all((y >= 0) & (y <= 9))


@pytest.mark.parametrize(("opset", "channels"), [(10, 3), (16, 3), (16, 70)])
def test_roi_align_with_boxes_over_the_edge(skiff, opset, channels):
    graph = Graph(opset)
    x = graph.input(2, channels, 9, 11)
    corners = 25 * graph.values(8, 2, 2) + 10
    boxes = graph.feed(np.sort(corners, 1).reshape(8, 4))
    for mode, ratio in product(("avg", "max"), (0, 3)):
        cells = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        graph.output(
            "RoiAlign",
            x,
            boxes,
            np.arange(8) % 2,
            mode=mode,
            sampling_ratio=ratio,
            **cells,
        )
    assert_near(graph.run(skiff), graph.peer())


def test_deformable_convolution_with_groups_and_a_mask(skiff):
    graph = Graph()
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    offsets, mask = graph.feed(3 * graph.values(2, 24, 3, 7)), graph.input(2, 12, 3, 7)
    weights, bias = graph.values(6, 2, 3, 2), graph.values(6)
    graph.output(
        "DeformConv",
        graph.input(2, 4, 6, 7),
        weights,
        offsets,
        bias,
        mask,
        group=2,
        offset_group=2,
        **window,
    )
    assert_near(graph.run(skiff), graph.peer())


def test_elements_are_gathered_and_scattered_along_any_axis(skiff):
    graph = Graph()
    x, updates = graph.input(4, 5, 6), graph.input(3, 4, 2)
    indices = graph.feed(graph.random.integers(-4, 4, (3, 4, 2)))
    for axis in (0, 1, -1):
        graph.output("GatherElements", x, indices, axis=axis)
        for reduction in ("none", "add", "mul", "max", "min"):
            graph.output("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
    assert_near(graph.run(skiff), graph.peer())


@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements", "ReverseSequence", "RoiAlign"])
def test_an_index_out_of_range_fails_the_run(skiff, op):
    graph = Graph()
    operands = {
        "GatherElements": lambda: [graph.input(3), graph.feed(ints(3))],
        "ScatterElements": lambda: [graph.input(3), graph.feed(ints(-4)), floats(1)],
        "ReverseSequence": lambda: [graph.input(3, 1), graph.feed(ints(4))],
        "RoiAlign": lambda: [
            graph.input(1, 1, 2, 2),
            graph.input(1, 4),
            graph.feed(ints(1)),
        ],
    }
    graph.output(op, *operands[op]())
    message = skiff.refusal("run", save(skiff, graph.model()), *skiff.input_flags(graph.feeds))
    assert op in message and "out of range" in message


@pytest.mark.parametrize("threshold", [-2, 0.3, 2])
def test_counts_that_depend_on_data_flow_through_later_nodes(skiff, threshold):
    graph = Graph()
    x = graph.input(4, 5, 2)
    positions = graph.output("NonZero", graph.op("Greater", x, np.float32(threshold)))
    picked = graph.output("GatherND", x, graph.op("Transpose", positions))
    graph.output("Compress", picked, graph.op("Less", picked, np.float32(0.8)))
    graph.output("Unique", graph.op("Round", picked), outputs=4, sorted=0)
    graph.output("Shape", picked)
    assert_near(graph.run(skiff), graph.peer())


def test_small_layers(skiff):
    graph = Graph(21)
    x = graph.input(2, 7, 4, 4)
    graph.output("LRN", x, size=5, alpha=2.0, beta=0.6, bias=1.5)
    graph.output("LpNormalization", graph.op("Relu", x), axis=-1, p=1)
    graph.output("MeanVarianceNormalization", x, axes=[1, 2])
    graph.output("GlobalLpPool", x, p=3)
    graph.output("Det", x)
    graph.output("Trilu", x, np.int64(-1), upper=0)
    graph.output("CenterCropPad", x, ints(4, 7), axes=[1, -1])
    graph.output("MaxPool", x, kernel_shape=[2, 3], storage_order=1, outputs=2)
    pooled = graph.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    graph.output("MaxUnpool", *pooled, kernel_shape=[2, 2], strides=[2, 2])
    assert_near(graph.run(skiff), graph.peer())


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_older_opsets_keep_their_meaning(skiff, opset):
    graph = Graph(opset)
    x = graph.input(2, 3, 5, 4)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        graph.output(op, x)
    graph.output("Clip", x, min=-0.25)
    graph.output("Pad", x, pads=[0, 0, 1, -1, 0, 1, 0, 2], value=1.5)
    graph.output("Split", x, split=[1, 4], axis=2, outputs=2)
    graph.output("Squeeze", graph.op("ReduceSum", x, axes=[1]), axes=[1])
    graph.output("Unsqueeze", x, axes=[0, 3])
    graph.output("Dropout", x, ratio=0.3)
    graph.output("BatchNormalization", x, *graph.values(3, 3), floats(1, 2, 3))
    if opset < 10:
        graph.output("Slice", x, starts=[1, -3], ends=[100, -1], axes=[1, 3])
        graph.output("TopK", x, k=2, axis=2, outputs=2)
    for mode in ("nearest", "linear"):
        if opset == 7:
            graph.output("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        elif opset == 9:
            graph.output("Upsample", x, floats(1, 1, 2, 1.5), mode=mode)
        else:
            graph.output("Resize", x, floats(1, 1, 0.6, 1.5), mode=mode)
    assert_near(graph.run(skiff), graph.peer())


def test_operators_outside_the_standard(skiff):
    graph = Graph(8)
    x, matrix = graph.input(2, 3, 5, 4), graph.input(3, 4)
    for op in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        graph.output(op, x, alpha=1.5, beta=-0.7)
    graph.output("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0])
    graph.output("DynamicSlice", x, ints(1), ints(-1), ints(2))
    statistics = [*graph.values(3, 3, 5, 4), 2 + graph.values(3, 5, 4)]
    graph.output("BatchNormalization", x, *statistics, spatial=0)
    for name, values in [
        ("Relu", []),
        ("Sigmoid", []),
        ("Tanh", []),
        ("LeakyRelu", [0.3]),
        ("HardSigmoid", [0.3, 0.4]),
        ("Clip", [-0.5, 0.25]),
    ]:
        fused = {"domain": "com.microsoft", "activation": name}
        weights = graph.values(3, 3, 1, 1), graph.values(3)
        graph.output("FusedConv", x, *weights, x, activation_params=values or None, **fused)
        if name != "Clip":
            fused |= zip(("activation_alpha", "activation_beta"), values, strict=False)
            graph.output(
                "FusedGemm", matrix, graph.values(2, 4), graph.values(2), transB=1, **fused
            )
    assert_near(graph.run(skiff), graph.peer())


def test_window_attributes_as_onnx_spells_them(skiff):
    graph = Graph()
    modes = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    for axes, mode, stride, size in product((1, 2, 3), modes, (1, 2), (2, 3)):
        x = graph.input(1, 4, *(7, 6, 5)[:axes])
        kernel = [size] * axes
        window = {"auto_pad": mode, "strides": [stride] * axes, "kernel_shape": kernel}
        if mode == "NOTSET":
            window["pads"] = graph.random.integers(0, 2, 2 * axes).tolist()
        graph.output("Conv", x, graph.values(6, 2, *kernel), graph.values(6), group=2, **window)
        weights = graph.values(4, 3, *kernel)
        graph.output("ConvTranspose", x, weights, graph.values(6), group=2, **window)
        if mode == "NOTSET":
            extra = [stride - 1] * axes
            graph.output("ConvTranspose", x, weights, output_padding=extra, **window)
            extents = [extent * stride - 1 for extent in (7, 6, 5)[:axes]]
            del window["pads"]
            graph.output("ConvTranspose", x, weights, output_shape=extents, **window)
        graph.output("MaxPool", x, **window)
        graph.output("LpPool", x, p=3, **window)
        for counted in (0, 1):
            graph.output("AveragePool", x, count_include_pad=counted, **window)
    assert_near(graph.run(skiff), graph.peer())


def test_sequences_dissolve(skiff):
    graph = Graph()
    x = graph.input(3, 7)
    sequences = [graph.op("SplitToSequence", x, axis=1, keepdims=keep) for keep in (0, 1)]
    for sizes in (np.int64(3), ints(2, 4, 1), graph.feed(ints(5, 0, 2))):
        sequences.append(graph.op("SplitToSequence", x, sizes, axis=-1))
    built = graph.op("SequenceInsert", graph.op("SequenceEmpty"), x)
    built = graph.op("SequenceInsert", built, graph.op("Neg", x), np.int64(0))
    built = graph.op("SequenceInsert", built, graph.op("Abs", x), np.int64(-1))
    for sequence in [*sequences, built, graph.op("SequenceErase", built)]:
        graph.output("SequenceLength", sequence)
        graph.output("SequenceAt", sequence, np.int64(0))
        graph.output("SequenceAt", sequence, np.int64(-1))
    graph.output("SequenceAt", built, graph.feed(np.int64(1)))
    graph.output("ConcatFromSequence", built, axis=-1, new_axis=1)
    graph.output("ConcatFromSequence", sequences[3], axis=1)
    assert_near(graph.run(skiff), graph.peer())


def small_network(dtype):
    graph = Graph()

    def rounded(*shape):
        return graph.values(*shape, dtype=np.float16).astype(dtype)

    x = graph.op("Conv", graph.feed(rounded(1, 8, 12, 12)), rounded(16, 8, 3, 3), rounded(16))
    x = graph.op("MaxPool", graph.op("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = graph.op("MatMul", graph.op("Flatten", x), rounded(400, 32))
    graph.output("Add", x, graph.op("Gather", rounded(100, 32), graph.feed(ints(7))))
    return graph


def test_a_float16_model_is_computed_in_float32_and_rounded_once(skiff):
    half, full = small_network(np.float16), small_network(np.float32)
    assert_near(half.run(skiff), [full.peer()[0].astype(np.float16)], 2**-10)

    def steps(graph):
        found = skiff.json("inspect", save(skiff, graph.model()))["steps"]
        return [(step["op"], step["kernel"]) for step in found]

    assert (
        sum(op == "Cast" for op, _ in steps(half)) == 3
    )  # the input, the gathered row, the output
    convolutions = [[step for step in steps(graph) if step[0] == "Conv"] for graph in (half, full)]
    assert convolutions[0] == convolutions[1] != []


def test_a_cast_to_float16_still_rounds(skiff):
    graph = Graph()
    x = graph.input(50)
    graph.output("Cast", graph.op("Abs", graph.op("Cast", x, to=10)), to=1)
    expected = np.abs(graph.feeds[x].astype(np.float16)).astype(np.float32)
    assert_near(graph.run(skiff), [expected], 0)


def test_a_diagonal_far_outside_the_matrix(skiff):
    graph = Graph()
    x = graph.input(3, 4)
    for k, upper in product((2**63 - 1, -(2**63)), (0, 1)):
        graph.output("Trilu", x, np.int64(k), upper=upper)
    whole, none = graph.feeds[x], np.zeros((3, 4), np.float32)
    assert_near(graph.run(skiff), [whole, none, none, whole], 0)


def test_attention_with_a_scale_of_zero_takes_the_mean(skiff):
    graph = Graph(opset=23)
    graph.output("Attention", *(graph.input(1, 2, 3, 4) for _ in range(3)), scale=0.0)
    assert_near(graph.run(skiff), graph.reference())


def test_gemm_refuses_to_scale_integers_by_a_fraction(skiff):
    graph = Graph()
    a, b = (graph.op("Neg", graph.feed(x)) for x in (ints(2, 4)[None], ints(6, 8)[:, None]))
    graph.output("Gemm", a, b, alpha=0.5)
    assert "scales integers by a fraction" in skiff.refusal("inspect", save(skiff, graph.model()))


@pytest.mark.parametrize("seed", range(12))
def test_col2im_with_any_window(skiff, seed):
    graph = Graph(seed=seed)
    axes = 1 + seed % 3
    kernel, strides, dilations = graph.random.integers(1, 4, (3, axes))
    pads = graph.random.integers(0, 5, 2 * axes)
    span = dilations * (kernel - 1) + 1
    image = span + graph.random.integers(0, 6, axes)
    positions = (image + pads[:axes] + pads[axes:] - span) // strides + 1
    blocks = graph.input(2, 3 * kernel.prod(), positions.prod())
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    graph.output("Col2Im", blocks, image, kernel, **window)
    # ONNX Runtime departs from the reference in one and three dimensions.
    assert_near(graph.run(skiff), graph.reference())


@pytest.mark.parametrize(
    "name, rounded", [("Ceil", np.ceil), ("Floor", np.floor), ("Round", np.rint)]
)
def test_rounding_to_zero_keeps_the_sign(skiff, name, rounded):
    graph = Graph()
    x = np.float32([-0.9, -0.5, -0.1, -0.0, 0.0, 0.1, 0.5, 0.9, -1.5])
    graph.output(name, graph.feed(x))
    assert graph.run(skiff)[0].tobytes() == rounded(x).tobytes()
