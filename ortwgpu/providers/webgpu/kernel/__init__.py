"""What a kernel's author touches: tensors, the context, dispatches and formulas."""
