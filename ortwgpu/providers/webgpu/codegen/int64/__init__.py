"""64-bit integers for devices without `shader-int64`, which include every browser.

Kernels are written once, with `i64` and `u64`. Here their text is rewritten so that each such number is a `vec2u`, low
word first as in memory, and `a * b` becomes `multiply_words(a, b)`, from `library/words.wgsl`.
"""

from __future__ import annotations

import functools
import re

from ortwgpu.providers.webgpu.codegen.int64.cursor import NotWgsl
from ortwgpu.providers.webgpu.codegen.int64.statements import rewrite


@functools.lru_cache(maxsize=256)
def in_two_words(source: str) -> str:
    if not re.search(r"\b([iu]64|\d\w*l[iu])\b", re.sub("//.*", "", source)):
        return source
    try:
        return rewrite(source)
    except NotWgsl:
        return source  # the device's compiler says what is wrong, and where
