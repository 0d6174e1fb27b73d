"""The geometry of a window that slides over an image, shared by every provider's convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """Each field has one number for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_begin: tuple[int, ...]
    pads_end: tuple[int, ...]
    """As declared. In ceil mode the last window may reach past this padding."""
    output: tuple[int, ...]


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    """An attribute with `count` numbers, none under `least`, which is also their default."""
    numbers = tuple(map(int, values)) if values else (least,) * count
    if len(numbers) != count or min(numbers, default=least) < least:
        raise ValueError(f"`{name}` must hold {count} numbers of {least} or more, but is {list(numbers)}")
    return numbers


def sliding_window(
    spatial_shape: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """Resolve ONNX's window attributes for an image of this size. Raises ValueError if they make no sense."""
    rank = len(spatial_shape)
    if rank == 0 or len(kernel_shape) != rank:
        raise ValueError(f"a kernel of shape {list(kernel_shape)} cannot slide over an image of {list(spatial_shape)}")
    if auto_pad not in AUTO_PADS:
        raise ValueError(f"`auto_pad` must be one of {', '.join(AUTO_PADS)}, but is {auto_pad!r}")
    kernel = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)

    axes = []
    for size, taps, stride, dilation, begin, end in zip(spatial_shape, kernel, strides, dilations, pads, pads[rank:]):
        reach = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = max(0, (count - 1) * stride + reach - size)
            begin = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            end = total - begin
        else:
            room = size + begin + end - reach
            count = (-(-room // stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (count - 1) * stride >= size + begin:
                count -= 1  # A window may not start in the end padding.
            if count < 1 and size > 0:
                raise ValueError(f"a window {reach} wide does not fit an axis of {size} padded by {begin} and {end}")
        axes.append((begin, end, max(count, 0)))
    pads_begin, pads_end, output = zip(*axes)
    return Window(kernel, strides, dilations, pads_begin, pads_end, output)


def transposed_window(
    image: tuple[int, ...],
    taps: tuple[int, ...],
    auto_pad: str,
    dilations: Sequence[int] | None,
    output_padding: Sequence[int] | None,
    output_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> tuple[Window, tuple[int, ...]]:
    """For ConvTranspose: the window that would slide over its output to give its input, and the output's size."""
    rank = len(image)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    extras = per_axis("output_padding", output_padding, rank, 0)
    full = [(image[i] - 1) * strides[i] + (taps[i] - 1) * dilations[i] + 1 + extras[i] for i in range(rank)]
    if output_shape or auto_pad.startswith("SAME"):
        sizes = output_shape[-rank:] if output_shape else [min(image[i] * strides[i], full[i]) for i in range(rank)]
        totals = [max(whole - size, 0) for whole, size in zip(full, sizes, strict=True)]
        begins = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        pads = (*begins, *(total - begin for total, begin in zip(totals, begins)))
    else:
        pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
        sizes = [full[i] - pads[i] - pads[rank + i] for i in range(rank)]
    if min(sizes) < 0:
        raise ValueError(f"the padding is larger than the output of {full}")
    return Window(taps, strides, dilations, pads[:rank], pads[rank:], image), tuple(sizes)
