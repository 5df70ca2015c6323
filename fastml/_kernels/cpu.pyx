"""What this CPU can run. Compiled for the baseline alone, so that it loads anywhere."""

cdef extern from "system.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    bint cpu_has_dotprod()


def instruction_sets():
    """The usable instruction sets, narrowest first."""
    if cpu_has_dotprod():
        return ["baseline", "dotprod"]
    if not cpu_has_avx2():
        return ["baseline"]
    return ["baseline", "avx2", "avx512"] if cpu_has_avx512() else ["baseline", "avx2"]
