"""`generate`: the loop around a decoder."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from ortwgpu.analysis.arguments import whole_number
from ortwgpu.generation.decoder import Decoder
from ortwgpu.generation.sampling import Sampler
from ortwgpu.generation.steps import steps_of
from ortwgpu.sessions.base import Session, check_session
from ortwgpu.support.errors import InvalidArgument, warn


def generate(
    session: Session,
    prompt_ids: Any,
    max_new_tokens: int = 64,
    *,
    stop: Iterable[int] | int = (),
    temperature: float = 0,
    top_k: int = 0,
    top_p: float = 1,
    seed: int | None = None,
) -> Generator[int, None, None]:
    """Yield the tokens that follow a prompt, each as soon as it is there. A token in `stop` ends it, and is left out.

    With a `temperature` of 0 the likeliest token is taken. Otherwise one is drawn from the `top_k` likeliest (0 for
    all), and among those from the fewest whose chances add up to `top_p`. Leaving the loop frees the cache.
    """
    check_session("session", session)
    tokens, stops = _token_ids("prompt_ids", prompt_ids), set(_token_ids("stop", stop))
    count, sampler = whole_number("max_new_tokens", max_new_tokens, least=0), Sampler(temperature, top_k, top_p, seed)
    decoder = Decoder(session)
    longest = decoder.longest
    if not tokens:
        raise InvalidArgument("The prompt is empty. Give at least one token, such as the model's start token.")
    if longest is not None and len(tokens) > longest:
        raise InvalidArgument(f"The prompt has {len(tokens):,} tokens, and the model takes at most {longest:,}.")
    if decoder.vocabulary is not None and max(tokens) >= decoder.vocabulary:
        raise InvalidArgument(f"The prompt has the token {max(tokens):,}, and the model knows {decoder.vocabulary:,}.")

    def loop() -> Generator[int, None, None]:
        with contextlib.closing(steps_of(session, decoder)) as steps:
            for made in range(count):
                if longest is not None and len(tokens) > longest:
                    warn(f"Generation ended after {made:,} tokens, as the model takes at most {longest:,} in all.")
                    return
                if (token := sampler.choose(steps.last_logits(tokens))) in stops:
                    return
                tokens.append(token)
                yield token

    return loop()  # so that a mistake in the arguments shows at the call


def _token_ids(name: str, given: Any) -> list[int]:
    wanted = f"{name} must be one sequence of token ids, as a tokenizer gives them"
    try:
        ids = np.array(list(given) if isinstance(given, Iterable) and not hasattr(given, "shape") else given)
    except ValueError as error:
        raise InvalidArgument(f"{wanted}: {error}") from error
    if ids.size and (
        ids.dtype.kind not in "iu" or ids.shape[:-1] not in ((), (1,)) or ids.min() < 0 or isinstance(given, bytes)
    ):
        raise InvalidArgument(f"{wanted}, not {given!r:.60}.")
    return ids.reshape(-1).tolist()
