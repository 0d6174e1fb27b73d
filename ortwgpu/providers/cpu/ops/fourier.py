"""Fourier transforms. A last axis of one holds real numbers, and one of two holds complex numbers."""

from __future__ import annotations

import numpy as np

from ortwgpu.providers.cpu.arrays import Array, axis_index, computes_in_float32, within_limit
from ortwgpu.providers.cpu.table import kernel, since


def _transform(x: Array, length: int | None, axis: int, inverse: int, onesided: int) -> Array:
    axis = axis_index(axis, x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ValueError(f"shape {list(x.shape)} does not hold real or complex signals along axis {axis}")
    if length is not None:
        within_limit((*x.shape[:axis], length, *x.shape[axis + 1 :]))
    signals = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    if inverse and onesided:
        return np.fft.irfft(signals, length, axis)[..., None].astype(x.dtype)
    spectra = (np.fft.ifft if inverse else np.fft.fft)(signals, length, axis)
    if onesided:
        spectra = spectra.take(range(spectra.shape[axis] // 2 + 1), axis)
    return np.stack([spectra.real, spectra.imag], -1, dtype=x.dtype)


@kernel("DFT", opsets=since(20))
@computes_in_float32
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    return _transform(
        x, None if length is None else length.item(), -2 if axis is None else axis.item(), inverse, onesided
    )


@kernel("DFT", opsets=(17, 19))
def dft_with_axis_attribute(
    x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@kernel("STFT", opsets=since(17))
@computes_in_float32
def short_time_dft(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    """PyTorch exports a real signal without its last axis."""
    signal, step = signal[..., None] if signal.ndim == 2 else signal, frame_step.item()
    samples = signal.shape[1]
    length = frame_length.item() if frame_length is not None else samples if window is None else window.size
    if step < 1 or not 0 < length <= samples:
        raise ValueError(f"frames of {length} samples, {step} apart, do not fit a signal of {samples}")
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, 1)[:, ::step].mT
    within_limit(frames.shape)
    return _transform(frames if window is None else frames * window[:, None], length, 2, 0, onesided)
