"""The kernels that a string can name."""

from ridgeless.errors import InputError
from ridgeless.kernels import NTK, Cauchy, Gaussian, Kernel, Laplace, Linear, Matern32, Matern52, Polynomial, Tanimoto

KERNELS: dict[str, Kernel] = {
    "laplace": Laplace(),
    "gaussian": Gaussian(),
    "matern32": Matern32(),
    "matern52": Matern52(),
    "cauchy": Cauchy(),
    "ntk": NTK(),
    "linear": Linear(),
    "polynomial": Polynomial(),
    "tanimoto": Tanimoto(),
}

_SCIKIT_LEARN_NAMES = {
    "laplacian": "scikit-learn's 'laplacian' uses the L1 distance, exp(−γ‖x−z‖₁). Ours is 'laplace', "
    "with the Euclidean distance: exp(−‖x−z‖₂/σ).",
    "poly": "scikit-learn's 'poly' is 'polynomial' here, with bandwidth = 1/√γ.",
    "rbf": "scikit-learn's 'rbf' is 'gaussian' here, with bandwidth = 1/√(2γ).",
}


def resolve_kernel(kernel: object) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in KERNELS:
        return KERNELS[kernel]
    hint = _SCIKIT_LEARN_NAMES.get(str(kernel), "")
    raise InputError(
        f"kernel must be one of {', '.join(map(repr, KERNELS))}, or an instance of a subclass of "
        f"ridgeless.kernels.Kernel; got {kernel!r}. {hint}".rstrip()
    )
