"""Compile the kernels. One that holds vector code is compiled once per instruction set.

Cython translates each kernel once. The copy for an instruction set is a one-line C file that includes the
translation, and lands in `fastml/_kernels/<room>/<instruction set>/`, where the room looks at import.
"""

import os
import platform
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from numpy._core._multiarray_umath import __cpu_features__
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("fastml/_kernels")
GENERATED = Path("build/generated")
SHARED = "fastml._kernels._cython"  # Cython's memoryview support, compiled once for all kernels
CHECKED = os.environ.get("FASTML_BOUNDS_CHECKS") == "1"

FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-Wno-unused-function"]
FLAGS += ["-fno-strict-aliasing", "-fwrapv"]  # vectors are read as other types, and their integer lanes wrap


def cpu_has(flag):
    """Whether this CPU has the instructions that a compiler flag allows. An older NumPy does not list BMI."""
    name = flag.removeprefix("-m").upper()
    return __cpu_features__.get("FMA3" if name == "FMA" else name, True)


INSTRUCTION_SETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
    AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni"))]
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
if only := os.environ.get("FASTML_BUILD_ISA"):  # a quicker build, to be run with FASTML_ISA set alike, or on this CPU
    if only == "native":
        usable = [isa for isa, flags in INSTRUCTION_SETS.items() if all(map(cpu_has, flags))]
        only = usable[-1]
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}


def extension(name, sources, flags=(), depends=()):
    return Extension(
        name,
        [str(source) for source in sources],
        include_dirs=[str(KERNELS / "base"), str(GENERATED), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[*FLAGS, *flags],
        depends=list(depends),
    )


def has_vectors(stem):
    """Whether a kernel uses the vector types itself, or through a .pxd of inline code that has no module of its own.

    One that only calls vector kernels gains nothing from wider instructions.
    """
    text = "".join(file.read_text("utf-8") for file in map(stem.with_suffix, (".pyx", ".pxd")) if file.exists())
    cimported = (Path(*module.split(".")) for module in re.findall(r"^from (fastml\S+) cimport", text, re.MULTILINE))
    return stem.name == "simd" or any(
        has_vectors(other) for other in cimported if not other.with_suffix(".pyx").exists()
    )


def copies(kernel):
    """The extensions to build from one translated kernel."""
    package, name = kernel.name.rsplit(".", 1)
    if not has_vectors(Path(*kernel.name.split("."))):
        yield kernel
        return
    for isa, flags in INSTRUCTION_SETS.items():
        stub = GENERATED / f"{kernel.name}.{isa}.c"
        if not stub.exists():
            stub.write_text(f'#include "{Path(kernel.sources[0]).relative_to(GENERATED).as_posix()}"\n')
        yield extension(f"{package}.{isa}.{name}", [stub], flags, [*kernel.sources, *map(str, KERNELS.rglob("*.h"))])


class BuildKernels(build_ext):
    def build_extensions(self):
        if self.compiler.compiler_type == "msvc":  # MSVC has no vector types, and clang-cl takes its place
            self.compiler.initialize()
            self.compiler.cc = "clang-cl"
            asked = ["clang-cl", "/clang:--rtlib=compiler-rt", "/clang:-print-libgcc-file-name"]
            builtins = subprocess.check_output(asked, text=True).strip()  # CPU detection and 128-bit division
            for kernel in self.extensions:
                kernel.extra_compile_args = [f"/clang:{flag}" for flag in kernel.extra_compile_args]
                kernel.extra_objects = [builtins]
        self.parallel = os.cpu_count()  # set here, because an editable install drops the command's options
        super().build_extensions()

    def copy_extensions_to_source(self):
        for stale in KERNELS.rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}"):  # it could hide a kernel that moved
            stale.unlink()
        for kernel in self.extensions:
            Path(*kernel.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":  # Cython's worker processes import this file
    translated = cythonize(
        [extension(".".join(pyx.with_suffix("").parts), [pyx]) for pyx in sorted(KERNELS.rglob("*.pyx"))]
        + [extension(SHARED, [KERNELS / "_cython.c"])],
        build_dir=str(GENERATED),
        nthreads=os.cpu_count(),
        shared_utility_qualified_name=SHARED,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "binding": False,
            "embedsignature": True,  # in the form that `inspect` reads, so that stubtest can check the .pyi files
            "embedsignature.format": "clinic",
        },
    )
    for header in GENERATED.rglob("*.h"):  # Cython copies headers beside its output and never updates them
        header.unlink()
    setup(
        ext_modules=[copy for kernel in translated for copy in copies(kernel)],
        cmdclass={"build_ext": BuildKernels},
    )
