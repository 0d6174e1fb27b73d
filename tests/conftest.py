import collections
import os
import random
import signal

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell's background job ignores SIGINT, and the tests that press Stop would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case of each sweep")
    parser.addoption("--free-sizes", action="store_true", help="call each kernel with all its sizes left free, too")
    parser.addoption("--dawn", action="store_true", help='have the device "auto" take Dawn, on any adapter')
    parser.addoption("--sample-seed", default="0", help="draw another sample of each sweep")


def pytest_collection_modifyitems(config, items):
    """A case that is asked for, by its id or with -k, always runs."""
    if config.getoption("exhaustive") or config.getoption("keyword") or any("::" in each for each in config.args):
        return
    left_out = {item for item in items if item.get_closest_marker("exhaustive")}
    sweeps = collections.defaultdict(list)
    for item in items:
        if (marker := item.get_closest_marker("sweep")) and item not in left_out:
            sweeps[item.function, marker.kwargs["one_in"]].append(item)
    for (_, one_in), cases in sweeps.items():
        left_out |= set(cases) - set(_sample(cases, one_in, config.getoption("sample_seed")))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def _sample(cases, one_in, seed):
    """One from each run of neighbours, which are mostly of one kind. So the sample is spread over all the kinds."""
    draw = random.Random(seed)
    return [draw.choice(cases[start : start + one_in]) for start in range(0, len(cases), one_in)]


@pytest.fixture(autouse=True)
def _keep_planted_conflicts_out_of_the_dump(request, monkeypatch):
    """`make test` has every session append its shaders to one file, and fails if a key there has two texts."""
    if request.node.get_closest_marker("plants_key_conflict"):
        monkeypatch.delenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", raising=False)


@pytest.fixture(autouse=True, scope="session")
def _try_every_kernel_on_free_sizes(request):
    """With --free-sizes, each kernel that a test calls must also give a general plan, or say that it has none."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("free_sizes"):
            from tests.providers.webgpu.free_sizes import try_general_plans

            try_general_plans(patch)
        yield


def take_dawn(set_attribute):
    from ortwgpu.devices import sharing

    set_attribute(sharing, "_index_for_dawn", lambda adapters, index: index)


@pytest.fixture(autouse=True)
def _take_dawn_if_asked(request, monkeypatch):
    if request.config.getoption("dawn"):
        take_dawn(monkeypatch.setattr)
