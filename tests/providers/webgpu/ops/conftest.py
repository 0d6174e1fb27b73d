import pytest

from ortwgpu.providers.webgpu.kernel.context import Target


@pytest.fixture
def as_hardware(monkeypatch):
    """Kernels choose as they would for a GPU, whatever adapter then runs them."""
    monkeypatch.setattr(Target, "is_software", False)
