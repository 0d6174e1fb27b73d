"""These tests need Dawn to offer subgroup matrices, so `make dawn-suite` runs them, on a GPU or on a new lavapipe."""

import pytest

from ortwgpu.devices.sharing import find_device
from tests.providers.webgpu.ops.conftest import as_hardware  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def unit():
    adapter = find_device("dawn").adapter
    assert adapter.matrix_unit, f"{adapter.name} has no subgroup matrices. Run `make dawn-suite`."
    return adapter.matrix_unit
