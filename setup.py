"""Compile the kernels. One that holds vector code is compiled once per instruction set.

Cython translates each kernel once. The copy for an instruction set is a one-line C file that includes the
translation, and lands in `fastml/_kernels/<room>/<instruction set>/`, where the room looks at import.
"""

import os
import re
import shutil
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
FLAGS += ["-fsigned-char"]  # as everywhere but on Linux for Arm

AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni"))]
DOTPROD = ["-march=armv8.2-a+dotprod"]
PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "arm64", "arm64": "arm64"}


def processors(target):
    """The processors that a build for a platform such as "macosx-11.0-universal2" must run on."""
    names = [target.rsplit("-", 1)[-1]]
    if target.startswith("macosx"):  # the flags decide, and setuptools lets ARCHFLAGS replace those of Python's build
        flags = os.environ.get("ARCHFLAGS") or f"{sysconfig.get_config_var('CFLAGS')} {os.environ.get('CFLAGS', '')}"
        names = re.findall(r"-arch\s+(\S+)", flags) or (["arm64", "x86_64"] if names == ["universal2"] else names)
    if not set(names) <= set(PROCESSORS):
        raise SystemExit(f"fastml needs a 64-bit Python on an x86 or Arm processor, and this build is for {target}.")
    return {PROCESSORS[name] for name in names}


def instruction_sets(target):
    """The compiler's flags for each instruction set that a platform has, narrowest first."""
    wanted = processors(target)
    if wanted == {"arm64"}:  # on a Mac the baseline has the dot products
        return {"baseline": [], "dotprod": DOTPROD} if target.startswith("linux") else {"baseline": []}
    prefix = ["-Xarch_x86_64"] if "arm64" in wanted else []  # keeps the next flag from a universal binary's Arm half
    wider = {"avx2": AVX2, "avx512": AVX512}
    return {"baseline": []} | {isa: [word for flag in wider[isa] for word in (*prefix, flag)] for isa in wider}


def cpu_has(flag):
    """Whether this CPU has the instructions that a compiler flag allows. An older NumPy does not list BMI."""
    name = {"-mfma": "FMA3", DOTPROD[0]: "ASIMDDP"}.get(flag, flag.removeprefix("-m").upper())
    return __cpu_features__.get(name, True)


def chosen_sets(target):
    """All of the platform's sets, or for a quicker build the one that FASTML_BUILD_ISA names."""
    sets = instruction_sets(target)
    only = os.environ.get("FASTML_BUILD_ISA")
    if only == "native":
        only = [isa for isa, flags in sets.items() if all(map(cpu_has, flags))][-1]
    if only and only not in sets:
        raise SystemExit(f"FASTML_BUILD_ISA must be one of native, {', '.join(sets)} for {target}; got {only!r}.")
    return {only: sets[only]} if only else sets


def target_platform():
    """sysconfig follows a cross build's _PYTHON_HOST_PLATFORM. On Windows, Visual Studio's prompt names the target."""
    by_prompt = {"x64": "win-amd64", "arm64": "win-arm64"}.get(os.environ.get("VSCMD_ARG_TGT_ARCH"))
    return by_prompt or sysconfig.get_platform()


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


def copies(kernel, sets):
    """The extensions to build from one translated kernel."""
    package, name = kernel.name.rsplit(".", 1)
    if not has_vectors(Path(*kernel.name.split("."))):
        yield kernel
        return
    for isa, flags in sets.items():
        stub = GENERATED / f"{kernel.name}.{isa}.c"
        if not stub.exists():
            stub.write_text(f'#include "{Path(kernel.sources[0]).relative_to(GENERATED).as_posix()}"\n')
        yield extension(f"{package}.{isa}.{name}", [stub], flags, [*kernel.sources, *map(str, KERNELS.rglob("*.h"))])


class BuildKernels(build_ext):
    def use_clang_cl(self):
        """MSVC has no vector types, so clang-cl takes its place. The linker and the libraries are still Microsoft's."""
        if not shutil.which("clang-cl"):
            raise SystemExit("fastml needs clang-cl on the path. Install LLVM as well as Visual Studio's C++ tools.")
        if not self.compiler.initialized:
            self.compiler.initialize()
        self.compiler.cc = shutil.which("clang-cl")
        target = f"--target={'aarch64' if self.plat_name == 'win-arm64' else 'x86_64'}-pc-windows-msvc"
        asked = [self.compiler.cc, target, "/clang:--rtlib=compiler-rt", "/clang:-print-libgcc-file-name"]
        builtins = subprocess.check_output(asked, text=True).strip()  # CPU detection and 128-bit division
        for kernel in self.extensions:
            kernel.extra_compile_args = [target, *(f"/clang:{flag}" for flag in kernel.extra_compile_args)]
            kernel.extra_objects = [builtins]
            # By default the copies of a kernel would all write one import library, perhaps at the same time.
            kernel.extra_link_args = [f"/IMPLIB:{Path(self.build_temp, f'{kernel.name}.lib')}"]

    def build_extensions(self):
        if self.compiler.compiler_type == "msvc":
            self.use_clang_cl()
        self.parallel = os.cpu_count()  # set here, because an editable install drops the command's options
        super().build_extensions()

    def copy_extensions_to_source(self):
        for stale in KERNELS.rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}"):  # it could hide a kernel that moved
            stale.unlink()
        for kernel in self.extensions:
            Path(*kernel.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":  # Cython's worker processes import this file
    sets = chosen_sets(target_platform())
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
            "freethreading_compatible": True,
            "auto_pickle": False,
            "binding": False,
            "embedsignature": True,  # in the form that `inspect` reads, so that stubtest can check the .pyi files
            "embedsignature.format": "clinic",
        },
    )
    for header in GENERATED.rglob("*.h"):  # Cython copies headers beside its output and never updates them
        header.unlink()
    setup(
        ext_modules=[copy for kernel in translated for copy in copies(kernel, sets)],
        cmdclass={"build_ext": BuildKernels},
    )
