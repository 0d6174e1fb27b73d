"""What several lessons need, and none of them teaches."""

import traceback

import numpy as np

import ortwgpu


class NotReadyError(Exception):
    """It stops Run All with one sentence, and without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def minilm_file(name: str) -> str:
    """The path of one of MiniLM's files. It is downloaded once."""
    with ortwgpu.finishing_imports():
        from huggingface_hub import hf_hub_download, logging

    logging.set_verbosity_error()
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except Exception as error:  # the library lets through the errors of its HTTP client
        advice = "Check the connection, and run this cell again. Only lessons 9 and 13 need one."
        cause = f"{type(error).__name__}: {str(error).partition('. ')[0]}"
        raise NotReadyError(
            f"MiniLM did not download from Hugging Face. {advice}\n{cause}"
        ) from None


def minilm_feeds(texts: list[str]) -> dict[str, np.ndarray]:
    """The texts as tokens, padded to the longest."""
    with ortwgpu.finishing_imports():
        from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(minilm_file("tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # version 1 of the library needs this step
        tokenizer = tokenizer.compile()
    encodings = [tokenizer.encode(text) for text in texts]
    longest = max(sum(each.attention_mask) for each in encodings)
    ids = np.array([each.ids[:longest] for each in encodings], np.int64)
    mask = np.array([each.attention_mask[:longest] for each in encodings], np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def likeness(token_vectors: np.ndarray, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """Of each text after the first, to the first. 1 is the most."""
    vectors = (token_vectors * feeds["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[1:] @ vectors[0]


def told(error: Exception, function_name: str) -> str:
    """An error in a student's function, with the line of theirs that it came from."""
    own = [each for each in traceback.extract_tb(error.__traceback__) if each.name == function_name]
    where = f"line {own[-1].lineno} of your cell fails:\n    {own[-1].line}\n" if own else ""
    return f"{where}{type(error).__name__}: {error}"
