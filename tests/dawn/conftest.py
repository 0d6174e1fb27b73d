"""These tests need Dawn to offer subgroup matrices: on a GPU, or on the lavapipe that `make test` installs."""

from pathlib import Path

import pytest

from ortwgpu.devices.sharing import find_device
from tests.providers.webgpu.ops.conftest import as_hardware  # noqa: F401

NEW_LAVAPIPE = Path(__file__).parents[2] / "build/lavapipe/share/vulkan/icd.d"


def driver_environment():
    manifest = next(NEW_LAVAPIPE.glob("lvp_icd.*.json"), None)
    return {"VK_DRIVER_FILES": str(manifest)} if manifest else {}


@pytest.fixture(scope="session", autouse=True)
def unit():
    """Dawn reads the variable once, so the other tests of this process keep the system's driver."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in driver_environment().items():
            patch.setenv(name, value)
        shared = find_device("dawn")
        assert not shared.current.is_lost
    assert shared.adapter.matrix_unit, f"{shared.adapter.name} has no subgroup matrices. Run `make matrix-adapter`."
    return shared.adapter.matrix_unit
