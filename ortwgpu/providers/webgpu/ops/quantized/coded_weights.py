"""MatMulBnb4, whose weights are 4-bit codes. They are decoded for each product, so only the codes stay in memory."""

from __future__ import annotations

from ortwgpu.providers.blocks import CODE_BOOKS, check_coded_weights, unsupported_code
from ortwgpu.providers.microsoft import MICROSOFT
from ortwgpu.providers.webgpu.kernel.context import KernelContext
from ortwgpu.providers.webgpu.kernel.decorators import kernel
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.products.product import multiply


@kernel("MatMulBnb4", domain=MICROSOFT, refuse=unsupported_code)
def matmul_coded(
    k: KernelContext,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    check_coded_weights(b, scales, N * K, block_size)
    weights = k.empty((N, K), a.dtype)
    k.dispatch(
        "coded_weights.wgsl",
        reads={"codes": b, "scales": scales},
        writes={"y": weights},
        threads=weights.size,
        uniforms={"block_size": block_size},
        constants={"code_book": tuple(CODE_BOOKS[quant_type].tolist())},
        reason="one thread decodes one weight",
    )
    return multiply(k, a, weights.move_axis(0, 1))
