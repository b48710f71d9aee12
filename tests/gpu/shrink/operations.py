"""Prints a hash of the result of many PyTorch operations on the GPU, for comparing two builds.

The argument is the directory that PyTorch's library must come from.
"""

import hashlib
import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")
functional: Any = torch.nn.functional

TYPES = "float32 float64 float16 bfloat16 complex64 int64 int32 uint8 bool"
UNARY = """abs acos asinh atan bitwise_not ceil cos cosh digamma erf erfinv exp expm1 floor frac isnan lgamma log log1p
logit neg reciprocal round rsqrt sigmoid sign sin sinc sqrt tan tanh trunc sum prod mean std var amax amin argmax argmin
median nanmedian all any count_nonzero norm sort argsort unique mode nonzero tril triu trace diag t clone"""
ALONG = "cumsum cumprod cummax cummin logcumsumexp logsumexp softmax log_softmax topk kthvalue roll max min"
BINARY = """add sub mul div pow fmod remainder atan2 hypot maximum minimum eq lt logical_xor bitwise_and gcd copysign
logaddexp xlogy matmul kron isin"""
LAYERS = """relu gelu silu elu mish softplus hardswish dropout alpha_dropout gumbel_softmax normalize
instance_norm dropout2d"""
RANDOM = "uniform_ normal_ exponential_ cauchy_ log_normal_ random_ bernoulli_"
DISTRIBUTIONS = "bernoulli poisson _standard_gamma _sample_dirichlet"


def operations(x: Any, y: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each operation on two square matrices, with its name."""
    image = x.reshape(4, 4, 16, 16)
    for name in UNARY.split() + DISTRIBUTIONS.split():
        yield name, partial(getattr(torch, name), x)
    for name in ALONG.split():
        yield f"{name} along", partial(getattr(torch, name), x, 1)
    for name in BINARY.split():
        yield name, partial(getattr(torch, name), x, y)
    for name in LAYERS.split():
        yield name, partial(getattr(functional, name), image)
    for name in RANDOM.split():
        yield name, getattr(x.clone(), name)
    yield "geometric", partial(x.clone().geometric_, 0.3)
    yield "multinomial", partial(torch.multinomial, x, 8, True)
    yield "binomial", lambda: torch.binomial((x * 50).floor(), y)
    yield "randperm", partial(torch.randperm, 100, dtype=x.dtype, device="cuda")
    yield "rrelu", partial(functional.rrelu, image, training=True)
    yield "layer_norm", partial(functional.layer_norm, x, [64])
    yield "group_norm", partial(functional.group_norm, image, 2)
    yield "max_pool", partial(functional.max_pool2d, image, 2)
    yield "avg_pool", partial(functional.avg_pool2d, image, 2)
    yield (
        "interpolate",
        partial(functional.interpolate, image, scale_factor=2, mode="bilinear"),
    )
    yield (
        "attention",
        partial(
            functional.scaled_dot_product_attention, image, image, image, dropout_p=0.2
        ),
    )
    yield "sparse", lambda: x.to_sparse().to_dense()


def digest(result: Any) -> str:
    """A hash of a tensor, or of a tuple of them."""
    parts = result if isinstance(result, tuple) else (result,)
    data = (
        part.cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
        for part in parts
    )
    return hashlib.sha256(b"".join(data)).hexdigest()[:16]


def main() -> None:
    """An operation that a type lacks fails in every build, and then its error is compared."""
    if (
        f"{sys.argv[1]}/torch/lib/libtorch_cuda.so"
        not in Path("/proc/self/maps").read_text()
    ):
        sys.exit(f"PyTorch is not that of {sys.argv[1]}")
    for type_name in TYPES.split():
        torch.manual_seed(1)
        kind = getattr(torch, type_name)
        scale = 1 if kind.is_floating_point or kind.is_complex else 9
        x, y = ((torch.rand(64, 64, device="cuda") * scale).to(kind) for _ in range(2))
        for name, operation in operations(x, y):
            try:
                print(type_name, name, "=", digest(operation()))
            except (RuntimeError, TypeError, ValueError) as error:
                print(type_name, name, "fails:", str(error).splitlines()[0][:80])
        torch.cuda.synchronize()
    print("done")


main()
