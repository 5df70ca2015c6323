"""How each peer is run so that the comparison is fair."""

import os
from functools import cache
from importlib.metadata import packages_distributions, version

from bench.record import cpu_info

# What holds each peer to AVX2, as FASTML_ISA=avx2 holds fastml.
AVX2_ALONE = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "AOCL_DA_ARCH": "zen3",
    "AOCL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

_distributions = cache(packages_distributions)


def environment(library: str) -> dict[str, str]:
    # These two, where a machine sets them, halve NumPy's speed. faiss's older OpenBLAS needs its core named.
    variables = {
        name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    if library == "faiss" and "avx512f" in cpu_info():
        variables["OPENBLAS_CORETYPE"] = "SkylakeX"
    return variables | (AVX2_ALONE if os.environ.get("FASTML_ISA") == "avx2" else {})


def version_of(library: str) -> str:
    return version(_distributions().get(library, [library])[0])
