"""Every name and keyword of ONNX Runtime's Python API is here too, or is listed with the reason why not."""

import inspect

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import ortwgpu
from tests.fakes import session

GAPS = {
    "ONNX Runtime's package leaks these from its own start-up": """
        contextlib cuda_version import_capi_exception onnxruntime_validation package_name""",
    "`ortwgpu adapters` and a session's view say what is installed": "print_debug_info",
    "messages go to the standard logger `ortwgpu`, which takes any handler": "set_default_logger_callback",
    "there is no training, and no work across machines": "has_collective_ops",
    "LoRA adapters are not supported; `add_initializer` replaces weights": """
        AdapterFormat LoraAdapter RunOptions.add_active_adapter""",
    "no provider writes binary contexts or packages; `optimized_model_filepath` saves standard ONNX": """
        ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions ModelPackageWriteMode
        SessionOptions.set_ep_context_data_read_func SessionOptions.clear_ep_context_data_read_func""",
    "a memory is named by a string, and has no allocator or stream to configure": """
        OrtAllocatorType OrtArenaCfg OrtDevice OrtDeviceMemoryType OrtDeviceVendorId OrtMemType OrtMemoryInfo
        OrtMemoryInfoDeviceType OrtSyncStream create_and_register_allocator create_and_register_allocator_v2
        InferenceSession.get_input_memory_infos InferenceSession.get_output_memory_infos
        InferenceSession.get_input_epdevices OrtEpDevice.create_sync_stream OrtEpDevice.memory_info
        OrtValue.ortvalue_from_shape_and_type(memory_info)""",
    "sparse weights are made dense on loading, and no operator here takes a sparse input": """
        SparseTensor OrtSparseFormat OrtValue.as_sparse_tensor OrtValue.ort_value_from_sparse_tensor""",
    "these take or are objects of ONNX Runtime's C++ layer": """
        SessionIOBinding InferenceSession.run_with_ortvaluevector
        OrtValue.__init__(ortvalue) OrtValue.__init__(numpy_obj) OrtValue.__init__(session)""",
    "a kernel is a Python function here; no C++ library can be loaded": "SessionOptions.register_custom_ops_library",
    "no provider has options that change between runs": "InferenceSession.set_ep_dynamic_options",
    "Stop ends the loading of a model": "SessionOptions.set_load_cancellation_flag",
    "a script can choose from `get_ep_devices()` itself": "SessionOptions.set_provider_selection_policy_delegate",
    "an adapter is described by names, not by PCI numbers": "OrtHardwareDevice.device_id OrtHardwareDevice.vendor_id",
}
# Importing a subpackage, as other tests may, adds its name to ONNX Runtime's module.
SUBPACKAGES = {"backend", "datasets", "quantization", "tools", "transformers"}


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def missing_keywords(label, theirs, ours):
    """A keyword must exist, and be at the same position or be a second name for the argument there.

    Functions written in C++ have no keywords.
    """
    if not inspect.isfunction(getattr(theirs, "__func__", theirs)):
        return
    wanted, found = (
        [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        for function in (theirs, ours)
    )
    if any(each.kind == each.VAR_KEYWORD for each in found):
        return
    positional = [each.name for each in found if each.kind != each.KEYWORD_ONLY]
    keywords = {each.name for each in found if each.kind == each.KEYWORD_ONLY}
    for position, each in enumerate(wanted):
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            if position >= len(positional) or each.name not in (positional[position], *keywords):
                yield f"{label}({each.name})"
        elif each.kind == each.KEYWORD_ONLY and each.name not in (*positional, *keywords):
            yield f"{label}({each.name})"


def missing_members(name, theirs, ours):
    fields = getattr(ours, "__dataclass_fields__", {})
    for member in [*public(theirs), "__init__"]:
        if hasattr(ours, member):
            yield from missing_keywords(f"{name}.{member}", getattr(theirs, member), getattr(ours, member))
        elif member not in fields and member not in ("name", "value"):  # an enum's members have those
            yield f"{name}.{member}"


def test_what_is_missing_is_exactly_what_is_listed():
    missing = set()
    for name in set(public(onnxruntime)) - SUBPACKAGES:
        theirs = getattr(onnxruntime, name)
        if not hasattr(ortwgpu, name):
            missing.add(name)
        elif inspect.isclass(theirs):
            missing.update(missing_members(name, theirs, getattr(ortwgpu, name)))
        else:
            missing.update(missing_keywords(name, theirs, getattr(ortwgpu, name)))
    assert missing == {name for names in GAPS.values() for name in names.split()}


def test_enumerations_have_the_same_numbers():
    shared = [name for name in ortwgpu.__all__ if hasattr(getattr(onnxruntime, name, None), "__members__")]
    assert len(shared) == 5
    for name in shared:
        theirs, ours = (getattr(module, name).__members__.items() for module in (onnxruntime, ortwgpu))
        assert {key: int(value) for key, value in ours} == {key: int(value) for key, value in theirs}


def test_every_exception_class_can_be_named_and_catches_its_kind():
    from ortwgpu.capi import onnxruntime_pybind11_state as ours
    from ortwgpu.capi._pybind_state import NotImplemented as NoKernel

    for name, theirs in inspect.getmembers(onnxruntime_pybind11_state, inspect.isclass):
        if issubclass(theirs, Exception):
            assert issubclass(getattr(ours, name), ortwgpu.OrtError)
    for kind, model in [(ours.NoSuchFile, "gone.onnx"), (ours.InvalidProtobuf, b"no model")]:
        with pytest.raises(kind):
            ortwgpu.InferenceSession(model)
    with pytest.raises(ours.InvalidArgument):
        session("(float[1] x) => (float[1] y) { y = Neg(x) }").run(["z"], {"x": [1]})
    with pytest.raises(NoKernel):
        session("(uint8[1] x) => (uint8[a,b,c] y) { y = ImageDecoder(x) }")


@pytest.mark.parametrize(
    "keywords",
    [
        "array array value providers input_feed graph_id",
        "data arr_on_cpu ortvalue session input_dict_ort_values graph_annotation_id",
    ],
    ids=["ours", "ONNX Runtime's"],
)
def test_both_names_of_an_argument_work(keywords):
    data, array, value, owner, feeds, graph_id = keywords.split()
    running = session("(float[1] x) => (float[1] y) { y = Neg(x) }")
    source, target = (ortwgpu.OrtValue.ortvalue_from_shape_and_type([1], "float32") for _ in range(2))
    source.update_inplace(**{data: source.numpy() + 2})
    binding = ortwgpu.IOBinding(**{owner: running if owner == "session" else running.providers})
    binding.bind_ortvalue_output("y", **{value: target})
    binding.bind_cpu_input("x", **{array: [3]})
    running.run_with_iobinding(binding)
    assert target.numpy() == -3
    binding.bind_ortvalue_input("x", **{value: source})
    running.run_with_iobinding(binding)
    assert target.numpy() == running.run_with_ort_values(None, **{feeds: {"x": source}})[0].numpy() == -2
    running.release_captured_graph(**{graph_id: 0})
