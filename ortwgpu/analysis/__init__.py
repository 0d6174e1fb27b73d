"""Experiments on sessions and logs. They return plain data, which `ortwgpu.display` formats."""
