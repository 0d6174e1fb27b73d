"""LayerNorm and RMSNorm, as exporters spell them when they do not use the operators."""

from __future__ import annotations

import onnx_ir as ir

from ortwgpu.ir.nodes import dims_of, numbers_of, present, rank_of, readers_of
from ortwgpu.providers import Fusion
from ortwgpu.providers.webgpu.fusion.matching import Matcher, other_input, scalar_of, with_the_rest
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.norms.normalize import normalize


def normalization(matcher: Matcher, mean_square: ir.Node) -> Fusion | None:
    """d / sqrt(mean(d²) + ε) [× scale] [+ bias], where d is x - mean(x), or x itself. It starts at mean(d²)."""
    axis = _first_of_last_axes(matcher, mean_square)
    square = matcher.private_producer(mean_square.inputs[0], "Pow", "Mul") if axis is not None else None
    if axis is None or square is None:
        return None
    deviation, second = present(square.inputs)
    is_square = second is deviation if square.op_type == "Mul" else _scalar(second, deviation) == 2
    shifted = matcher.only_reader(mean_square.outputs[0], "Add")
    root = shifted and matcher.only_reader(shifted.outputs[0], "Sqrt")
    if (
        not is_square
        or shifted is None
        or root is None
        or not (deviation.dtype and deviation.dtype.is_floating_point())
    ):
        return None
    epsilon = _scalar(other_input(shifted, mean_square.outputs[0]), deviation)
    division = _division(matcher, deviation, root.outputs[0])
    if epsilon is None or not division:
        return None
    nodes = [square, mean_square, shifted, root, *division]
    centering = _centering(matcher, deviation, axis, nodes)
    x = present(centering[0].inputs)[0] if centering else deviation
    nodes = [*centering, *nodes]

    affine: dict[str, ir.Value] = {}
    for op_type in ("Mul", "Add"):
        node = matcher.only_reader(nodes[-1].outputs[0], op_type)
        operand = node and other_input(node, nodes[-1].outputs[0])
        if node and operand and operand is not nodes[-1].outputs[0] and _lies_along_row(operand, x, axis):
            affine[op_type] = operand
            nodes.append(node)

    def run(k: KernelContext, rows: Tensor, *others: Tensor) -> Tensor:
        given = dict(zip(affine, others))
        return normalize(
            k, rows, given.get("Mul"), given.get("Add"), axis=axis, epsilon=epsilon, centered=bool(centering)
        )

    name = "LayerNorm" if centering else "RMSNorm"
    reason = f"These {len(nodes)} nodes spell {name}, which one shader computes row by row."
    return Fusion(nodes, f"Fused{name}", reason, run, with_the_rest([x, *affine.values()], nodes))


def _first_of_last_axes(matcher: Matcher, node: ir.Node) -> int | None:
    """For a ReduceMean over the last axes that keeps them: the first of these, counted from the end."""
    if not matcher.is_free(node, "ReduceMean") or len(node.inputs) < 2 or not node.attributes.get_int("keepdims", 1):
        return None
    axes, rank = numbers_of(node.inputs[1]), rank_of(node.inputs[0])
    if not axes:
        return None
    from_the_end = sorted(axis - (rank or 0) if axis >= 0 else axis for axis in axes)
    return -len(axes) if from_the_end == list(range(-len(axes), 0)) else None


def _scalar(value: ir.Value, beside: ir.Value) -> float | None:
    """A constant's one element, unless broadcasting it could add axes."""
    return scalar_of(value) if (rank_of(value) or 0) <= (rank_of(beside) or 1) else None


def _division(matcher: Matcher, deviation: ir.Value, root: ir.Value) -> list[ir.Node]:
    """d / root, or d × (1 / root)."""
    node = matcher.only_reader(root, "Div", "Reciprocal")
    if node is None or list(node.inputs) == [deviation, root]:
        return [node] if node else []
    is_inverse = node.op_type == "Reciprocal" or _scalar(present(node.inputs)[0], deviation) == 1
    product = matcher.only_reader(node.outputs[0], "Mul")
    return [node, product] if is_inverse and product and other_input(product, node.outputs[0]) is deviation else []


def _centering(matcher: Matcher, deviation: ir.Value, axis: int, users: list[ir.Node]) -> list[ir.Node]:
    subtract = deviation.producer()
    if subtract is None or not matcher.is_free(subtract, "Sub") or deviation.is_graph_output():
        return []
    mean = matcher.private_producer(subtract.inputs[1], "ReduceMean")
    is_centering = mean and mean.inputs[0] is subtract.inputs[0] and _first_of_last_axes(matcher, mean) == axis
    return [mean, subtract] if mean and is_centering and set(readers_of(deviation)) <= set(users) else []


def _lies_along_row(operand: ir.Value, x: ir.Value, axis: int) -> bool:
    dims, full = dims_of(operand), dims_of(x)
    if dims is None or full is None or len(dims) > -axis:
        return False
    return all(size in (1, own) for size, own in zip(dims[::-1], full[::-1]))
