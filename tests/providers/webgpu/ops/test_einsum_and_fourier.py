"""Einsum, DFT and STFT, against numpy in float64."""

import numpy as np
import pytest

from tests.oracle import check_op, normal


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bkhd -> bhqk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ii", [(4, 4)]),
        ("ja,iB", [(2, 3), (4, 2)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ijx,jk,ki->i", [(2, 3, 5), (3, 4), (4, 2)]),
        ("i,i", [(7,), (7,)]),
        ("ij,jk->ki", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    want = np.asarray(np.einsum(equation, *(each.astype(np.float64) for each in inputs)), np.float32)
    check_op("Einsum", *inputs, equation=equation, want=want)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def as_complex(pairs):
    return pairs.astype(np.float64) @ [1, 1j]


@pytest.mark.parametrize("length", [1, 13, 400, 4096, 2 * 11 * 101])
def test_dft_of_any_length_pads_or_cuts_the_signal(length):
    x = normal(2, 500, 3, 2)
    want = as_pairs(np.fft.fft(as_complex(x), length, axis=1))
    check_op("DFT", x, np.int64(length), np.int64(1), fixed=[1, 2], want=want)


@pytest.mark.parametrize("length", [7, 8, 12])
def test_half_spectra_both_ways(length):
    x, half = normal(2, length, 1), normal(2, 5, 2)
    check_op("DFT", x, onesided=1, opset=19, want=as_pairs(np.fft.rfft(x[..., 0].astype(np.float64))))
    want = np.fft.irfft(as_complex(half), length)[..., None].astype(np.float32)
    check_op("DFT", half, np.int64(length), fixed=[1], onesided=1, inverse=1, want=want)


def test_stft_with_a_window():
    signal, window = normal(2, 50, 1), np.hanning(12).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0].astype(np.float64), 12, axis=1)[:, ::5]
    check_op("STFT", signal, np.int64(5), window, fixed=[1], want=as_pairs(np.fft.rfft(frames * window)))
