"""Operators on strings, which are arrays of `str` objects."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.constants import ConstantCache
from ortwgpu.providers.cpu.table import MICROSOFT, kernel, since


def _compiled(pattern: str) -> re.Pattern[str]:
    """The operators ask for RE2, whose classes such as \\w hold only ASCII."""
    return re.compile(pattern, re.ASCII)


def _foreign_pattern(node: ir.Node) -> str | None:
    given = [node.attributes.get_string(name, "") for name in ("pattern", "tokenexp")]
    for pattern in [*given, *node.attributes.get_strings("separators", ())]:
        try:
            if re.search(r"\[:\^?[a-z]+:\]", pattern):
                raise re.error("it has no named classes")
            _compiled(pattern)
        except re.error as error:
            return f"Python's `re` cannot read the pattern {pattern!r}: {error}"
    return None


def _padded(lists: list[list[str]], shape: tuple[int, ...], filling: str) -> Array:
    """One list for each element of an array of this shape, along a new last axis."""
    width = max(map(len, lists), default=0)
    return np.array([each + [filling] * (width - len(each)) for each in lists], object).reshape(*shape, width)


@kernel("RegexFullMatch", refuse=_foreign_pattern)
def regex_full_match(x: Array, *, pattern: str) -> Array:
    matches = _compiled(pattern).fullmatch
    return np.array([matches(text) is not None for text in x.flat], bool).reshape(x.shape)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    """Without a delimiter, any run of spaces is one. An empty string has no parts."""

    def parts_of(text: str) -> list[str]:
        if delimiter:
            return text.split(delimiter, maxsplit) if text else []
        return re.split(" +", text.strip(" "), maxsplit=max(maxsplit, 0) or -(maxsplit == 0)) if text.strip(" ") else []

    parts = [parts_of(text) for text in x.flat]
    return _padded(parts, x.shape, ""), np.array([len(each) for each in parts], np.int64).reshape(x.shape)


@kernel("StringNormalizer", opsets=since(10))
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    """Cases follow Unicode's rules, whatever the locale."""
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the words must have shape [n] or [1, n], but have {list(x.shape)}")
    folded = str if is_case_sensitive else str.lower
    changed = {"LOWER": str.lower, "UPPER": str.upper}.get(case_change_action, str)
    dropped = set(map(folded, stopwords))
    kept = [changed(word) for word in x.flat if folded(word) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@kernel("Tokenizer", domain=MICROSOFT, refuse=_foreign_pattern)
def tokenizer(
    x: Array, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Array:
    def tokens_of(text: str) -> list[str]:
        if tokenexp == "." or list(separators) == [""]:
            return list(text)
        pieces = [match[0] for match in _compiled(tokenexp).finditer(text)] if tokenexp else [text]
        for separator in map(_compiled, separators):
            pieces = [part for piece in pieces for part in separator.split(piece)[:: separator.groups + 1]]
        return [piece for piece in pieces if len(piece) >= max(mincharnum, 1)]

    tokens = [tokens_of(text) for text in x.flat]
    if mark and any(tokens):
        tokens = [["\x02", *each, "\x03"] for each in tokens]
    return _padded(tokens, x.shape, pad_value) if x.size else x


@kernel("TfIdfVectorizer", opsets=since(9))
def count_ngrams(
    x: Array,
    *,
    cache: ConstantCache,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    """The pool lists the 1-grams, then the 2-grams and so on. `ngram_counts` says where each length starts."""

    def number_the_pool() -> dict[tuple[object, ...], int]:
        pool = pool_strings or pool_int64s
        spans = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
        grams = (tuple(pool[at : at + length]) for length, span in spans for at in range(*span, length))
        return {gram: number for number, gram in enumerate(grams)}

    numbers, rows = cache.get(number_the_pool, ()), np.atleast_2d(x)
    counts = np.zeros((len(rows), len(ngram_indexes)), np.float32)
    for row, tokens in zip(counts, rows.tolist()):
        for length in range(min_gram_length, min(max_gram_length, len(tokens)) + 1):
            for step in range(1, min(max_skip_count, len(tokens)) + 2 if length > 1 else 2):
                grams = zip(*(tokens[place * step :] for place in range(length)))
                np.add.at(row, [numbers[gram] for gram in grams if gram in numbers], 1)
    if mode != "TF":
        counts = (counts.clip(max=1) if mode == "IDF" else counts) * np.array(weights or 1, np.float32)
    result = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    np.add.at(result.T, np.array(ngram_indexes, np.intp), counts.T)
    return result.reshape(*x.shape[:-1], result.shape[1])


def _murmur_hash(data: bytes, seed: int) -> int:
    """MurmurHash3, in its 32-bit form."""

    def turned(word: int, places: int) -> int:
        return (word << places | word >> 32 - places) % 2**32

    state = seed % 2**32
    for start in range(0, len(data), 4):
        word = int.from_bytes(data[start : start + 4], "little")
        state ^= turned(word * 0xCC9E2D51 % 2**32, 15) * 0x1B873593 % 2**32
        if start + 4 <= len(data):
            state = (turned(state, 13) * 5 + 0xE6546B64) % 2**32
    state ^= len(data)
    for places, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> places) * factor % 2**32
    return state


@kernel("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    hashes = [_murmur_hash(each.encode() if x.dtype == object else each.tobytes(), seed) for each in x.flat]
    return np.array(hashes, np.uint32).reshape(x.shape).view(np.uint32 if positive else np.int32)
