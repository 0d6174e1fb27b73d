"""The flags that several commands share, and their exit statuses."""

from __future__ import annotations

import argparse
import re
import zipfile
from collections.abc import Sequence
from typing import Any

from ortwgpu.real.runtimes import RUNTIMES
from ortwgpu.support.errors import InvalidArgument, NoSuchFile
from ortwgpu.support.files import user_path

SUCCESS = 0
CHECK_FAILED = 1
BAD_INPUT = 2  # as argparse has it
INTERRUPTED = 130


def add_model_flags(parser: argparse.ArgumentParser, runtime: str | None) -> None:
    """`runtime` is the default."""
    default = runtime or "the baseline's"
    parser.add_argument("--runtime", choices=RUNTIMES, default=runtime, help=f"the runtime to ask (default: {default})")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--dim", metavar="NAME=SIZE", help="fix a free dimension; it can be repeated", **repeatable)
    parser.add_argument(
        "--option", metavar="NAME=VALUE", help="an option of the WebGPU provider; likewise", **repeatable
    )
    parser.add_argument("--feeds", metavar="FILE.npz", help="inputs by name, in place of made-up ones", **repeatable)


def dimensions(given: Sequence[str]) -> dict[str, int]:
    """A name may hold anything, as "past_length + 1" does."""
    sizes = {}
    for pair in (pair for each in given for pair in re.split(r"(?<=\d)\s*,", each)):
        name, _, size = (part.strip() for part in pair.rpartition("="))
        if not name or not (size.isascii() and size.isdigit()):
            raise InvalidArgument(f"--dim takes a name and a whole number, such as batch_size=1, not {pair!r}.")
        sizes[name] = int(size)
    return sizes


def webgpu_options(given: Sequence[str]) -> dict[str, str]:
    options = {}
    for pair in given:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InvalidArgument(f"--option takes a name and a value, such as enableInt64=1, not {pair!r}.")
        options[name] = value
    return options


def samples(paths: Sequence[str]) -> list[dict[str, Any]] | None:
    """A set of feeds from each file that `numpy.savez` wrote."""
    import numpy as np

    found = []
    for path in paths:
        try:
            with np.lib.npyio.NpzFile(user_path(path).open("rb"), own_fid=True) as archive:
                found.append(dict(archive))
        except OSError as error:
            raise NoSuchFile(f"Cannot read the feeds {path!r}: {error.strerror}.") from error
        except (ValueError, zipfile.BadZipFile) as error:
            raise InvalidArgument(f"{path!r} is not what numpy.savez(path, name=array) writes: {error}.") from error
    return found or None
