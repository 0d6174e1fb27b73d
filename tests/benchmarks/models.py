"""The benchmarks' model files. Each is downloaded, exported or made once, and kept in build/models."""

import functools
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FOLDER = Path(__file__).parents[2] / "build" / "models"


def kept(write):
    """`write(path)` makes the file unless it is there. The function then gives its path."""

    @functools.wraps(write)
    def find():
        folder = FOLDER / write.__name__
        if not folder.exists():
            unfinished = folder.with_suffix(".part")
            unfinished.mkdir(parents=True, exist_ok=True)
            write(unfinished / "model.onnx")
            unfinished.rename(folder)
        return str(folder / "model.onnx")

    return find


@kept
def minilm(path):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


@kept
def minilm_float16(path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(minilm()), keep_io_types=True), path)


def export(path, kind, repository, name, example, free_axes, **settings):
    """The logits of a model of `transformers`, for one input."""
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository, **settings)

        def forward(self, x):
            return self.model(x).logits

    example = (torch.from_numpy(example),)
    torch.onnx.export(Logits().eval(), example, path, input_names=[name], dynamic_shapes=[free_axes], verbose=False)


@kept
def resnet50(path):
    images = np.zeros((2, 3, 224, 224), np.float32)
    export(path, "AutoModelForImageClassification", "microsoft/resnet-50", "pixel_values", images, {0: "batch"})


@kept
def distilgpt2(path):
    tokens, free_axes = np.zeros((2, 8), np.int64), {0: "batch", 1: "length"}
    export(path, "AutoModelForCausalLM", "distilbert/distilgpt2", "input_ids", tokens, free_axes, use_cache=False)


def build_smollm2(path, *extra_options):
    from huggingface_hub import snapshot_download

    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "webgpu"]
    folders = ["-i", source, "-o", path.parent, "-c", path.parent / "cache"]
    subprocess.run([*builder, *folders, "--extra_options", "hf_token=false", *extra_options], check=True)


@kept
def smollm2(path):
    build_smollm2(path)


@kept
def smollm2_for_capture(path):
    build_smollm2(path, "enable_webgpu_graph=true")


def save_chain(path, layers, dtype=np.float32):
    """Each layer is an operator, its weights and its attributes, and reads what the one before gives."""
    nodes, weights = [], []
    for index, (op_type, arrays, attributes) in enumerate(layers):
        own = [numpy_helper.from_array(array, f"w{index}_{place}") for place, array in enumerate(arrays)]
        inputs = [f"x{index}", *(tensor.name for tensor in own)]
        nodes.append(helper.make_node(op_type, inputs, [f"x{index + 1}"], **attributes))
        weights += own
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    axes = ["n", "c", "h", "w"] if nodes[0].op_type == "Conv" else ["rows", "columns"]
    x = helper.make_tensor_value_info("x0", element_type, axes)
    y = helper.make_tensor_value_info(f"x{len(nodes)}", element_type, None)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, path.parent.name, [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def with_tanh(op_type, shapes, terms, **attributes):
    """The Tanh keeps products from being merged. `terms` counts the terms of one sum, to keep the values near 1."""
    random = np.random.default_rng(0)
    for shape in shapes:
        yield op_type, [random.standard_normal(shape, np.float32) / terms(shape) ** 0.5], attributes
        yield "Tanh", [], {}


@kept
def square_products(path):
    save_chain(path, with_tanh("MatMul", pairwise([64, *[4096] * 5, 64]), lambda shape: shape[0]))


@kept
def deep_products(path):
    save_chain(path, with_tanh("MatMul", [(64, 16384), (16384, 64)] * 8, lambda shape: shape[0]))


@kept
def convolutions(path):
    shapes = [(outputs, inputs, 3, 3) for inputs, outputs in pairwise([3, *[64] * 17, 3])]
    save_chain(path, with_tanh("Conv", shapes, lambda shape: shape[1] * 9, pads=[1] * 4))


@kept
def four_bit_products(path):
    random, layers = np.random.default_rng(0), []
    for depth, columns in [(4096, 14336), (14336, 4096)] * 4:
        codes = random.integers(256, size=(columns, depth // 32, 16), dtype=np.uint8)
        scales = np.sign(random.standard_normal(codes.shape[:2])) / (21 * depth) ** 0.5  # a code's variance is 21
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": 4}
        layers.append(("MatMulNBits", [codes, np.float16(scales)], sizes | {"domain": "com.microsoft"}))
    save_chain(path, layers, np.float16)
