"""`generate` against a plain loop on ONNX Runtime's CPU provider."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest

import ortwgpu
from ortwgpu.generation.decoder import Decoder
from ortwgpu.generation.sampling import Sampler
from tests.oracle import normal, webgpu_session

PROMPT = [5, 17, 3, 9]
DECODER = ortwgpu.examples.decoder(bits=None).model


def parsed(signature, text, **weights):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (int64[1, n] input_ids{signature} {{ x = Gather(table, input_ids) {text} logits = MatMul(mixed, head) }}""")
    weights |= {"table": normal(32, 8), "head": normal(8, 32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


HYBRID = parsed(
    """, float[1, 8, 2] "past.0.conv", float[1, 2, 4, 4] "past.0.recurrent")
    => (float[1, n, 32] logits, float[1, 8, 2] "present.0.conv", float[1, 2, 4, 4] "present.0.recurrent")""",
    """t = Transpose<perm=[0, 2, 1]>(x)
    c, "present.0.conv" = com.microsoft.CausalConvWithState<activation="silu">(t, taps, "", "past.0.conv")
    q = Transpose<perm=[0, 2, 1]>(c)
    mixed, "present.0.recurrent" =
        com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(
        q, x, x, "past.0.recurrent")""",
    taps=normal(8, 1, 3),
)
WITH_POSITIONS = parsed(
    """, int64[1, n] position_ids, float[1, 2, p, 4] past_key_0, float[1, 2, p, 4] past_value_0)
    => (float[1, n, 32] logits, float[1, 2, t, 4] present_key_0, float[1, 2, t, 4] present_value_0)""",
    """at = Gather(places, position_ids)  h = Add(x, at)
    mixed, present_key_0, present_value_0 = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
        h, at, h, "", "", "", past_key_0, past_value_0)""",
    places=normal(20, 8),
)
WITHOUT_CACHE = parsed(") => (float[1, n, 32] logits)", "mixed = CumSum(x, one)", one=np.array(1))


def plain_loop(model, prompt, count):
    """Every step takes the whole sequence and an empty cache, so nothing of `generate` is repeated here."""
    oracle, tokens = onnxruntime.InferenceSession(model.SerializeToString()), list(prompt)
    empty = {
        each.name: np.zeros([1, *(size if isinstance(size, int) else 0 for size in each.shape[1:])], np.float32)
        for each in oracle.get_inputs()
    }
    for _ in range(count):
        ids = np.array([tokens])
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        logits = oracle.run(["logits"], {name: known.get(name, empty[name]) for name in empty})[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    "model", [DECODER, HYBRID, WITH_POSITIONS, WITHOUT_CACHE], ids=["llama", "hybrid", "gpt", "no cache"]
)
@pytest.mark.parametrize("provider", ["WebGpuExecutionProvider", "CPUExecutionProvider"])
def test_greedy_tokens_are_those_of_a_plain_loop_twice_over(model, provider):
    session, want = ortwgpu.InferenceSession(model, providers=[provider]), plain_loop(model, PROMPT, 12)
    assert len(set(want)) > 1
    assert (
        list(ortwgpu.generate(session, PROMPT, 12)) == list(ortwgpu.generate(session, np.array([PROMPT]), 12)) == want
    )


def test_it_takes_a_session_of_the_real_runtime():
    with ortwgpu.OnnxRuntimeSession(DECODER, providers=["CPUExecutionProvider"]) as session:
        assert list(ortwgpu.generate(session, PROMPT, 6)) == plain_loop(DECODER, PROMPT, 6)


def test_a_shared_buffer_replays_every_token_and_grows_when_it_is_full(monkeypatch):
    monkeypatch.setattr("ortwgpu.generation.steps._ROOM", 8)
    session, tokens, outcomes = webgpu_session(DECODER), [], collections.Counter()
    for token in ortwgpu.generate(session, PROMPT, 30):
        tokens.append(token)
        outcomes[session.capture.latest[-1].outcome] += 1
    assert tokens == plain_loop(DECODER, PROMPT, 30)
    assert outcomes["replayed"] >= 26 and outcomes.total() - outcomes["replayed"] >= 3


def test_a_mask_whose_width_stands_for_the_length_is_never_padded():
    model = onnx.ModelProto.FromString(DECODER.SerializeToString())
    nodes = {each.name: each for each in model.graph.node}
    assert Decoder(ortwgpu.InferenceSession(model)).shares_buffers
    count = nodes["mask/count"]
    count.CopyFrom(onnx.helper.make_node("Shape", count.input[:1], count.output, start=1))
    assert list(ortwgpu.generate(ortwgpu.InferenceSession(model), PROMPT, 6)) == plain_loop(DECODER, PROMPT, 6)


def test_two_generations_on_one_session_may_take_turns():
    session, prompts = webgpu_session(DECODER), (PROMPT, [1])
    pairs = list(zip(*(ortwgpu.generate(session, prompt, 6) for prompt in prompts)))
    assert pairs == list(zip(*(plain_loop(DECODER, prompt, 6) for prompt in prompts)))


def test_leaving_the_loop_frees_the_cache():
    session = webgpu_session(DECODER)
    buffers = None
    for _ in ortwgpu.generate(session, PROMPT, 1000):
        buffers = session.providers[0].workspace.buffers
        during = buffers.allocated_bytes
        break
    assert during - buffers.allocated_bytes >= 2 * 2 * 2 * 256 * 16 * 4  # layers, keys and values, heads, places, size


def test_a_stop_token_ends_it_and_is_left_out():
    want = plain_loop(DECODER, PROMPT, 8)
    tokens = ortwgpu.generate(webgpu_session(DECODER), PROMPT, 8, stop={want[5]})
    assert list(tokens) == want[: want.index(want[5])]


def test_a_seed_repeats_a_sample():
    session = webgpu_session(DECODER)
    first, again, other = (list(ortwgpu.generate(session, PROMPT, 8, temperature=2, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ((1, 0, 1), [0.1, 0.4, 0.2, 0.3]),
        ((0.5, 0, 1), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ((1, 2, 1), [0, 4 / 7, 0, 3 / 7]),
        ((1, 0, 0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        ((1, 3, 0.75), [0, 4 / 7, 0, 3 / 7]),
        ((1e-320, 9, 1e-9), [0, 1, 0, 0]),
    ],
)
def test_temperature_top_k_and_top_p_give_the_chances_that_they_should(settings, chances):
    sampler = Sampler(*settings, seed=0)
    drawn = np.bincount([sampler.choose(np.log([0.1, 0.4, 0.2, 0.3])) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(drawn, chances, atol=0.03)
    assert ((drawn == 0) == (np.array(chances) == 0)).all()


def test_it_ends_with_a_warning_where_the_model_has_no_more_positions():
    with pytest.warns(Warning, match="after 17 tokens.*at most 20"):
        assert list(ortwgpu.generate(webgpu_session(WITH_POSITIONS), PROMPT)) == plain_loop(WITH_POSITIONS, PROMPT, 17)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt_ids": [1] * 2049}, "2,049 tokens, and the model takes at most 2,048"),
        ({"prompt_ids": []}, "empty"),
        ({"prompt_ids": "Hello"}, "token ids"),
        ({"prompt_ids": [[1, 2], [3, 4]]}, "one sequence"),
        ({"prompt_ids": [256]}, "knows 256"),
        ({"stop": "</s>"}, "stop must be"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
    ],
)
def test_a_mistake_shows_at_the_call(arguments, message):
    with pytest.raises(ortwgpu.OrtError, match=message):
        ortwgpu.generate(ortwgpu.InferenceSession(DECODER), **{"prompt_ids": PROMPT} | arguments)


def test_a_model_that_is_no_decoder_is_named_as_such():
    with pytest.raises(ortwgpu.OrtError, match="has no value for"):
        ortwgpu.generate(ortwgpu.InferenceSession(ortwgpu.examples.mlp().model), PROMPT)
