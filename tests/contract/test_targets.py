"""The build follows the platform that it is for, whatever it runs on."""

import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fastml._core.runtime import limits
from fastml._kernels import cpu

pytestmark = pytest.mark.any_isa

X86 = ["baseline", "avx2", "avx512"]
BOTH = "-arch arm64 -arch x86_64"


@pytest.fixture
def setup(monkeypatch):
    """The names in setup.py, with none of the variables set that it reads."""
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    for name in ("ARCHFLAGS", "CFLAGS", "FASTML_BUILD_ISA", "VSCMD_ARG_TGT_ARCH", "_PYTHON_HOST_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "setup.py")))


@pytest.mark.parametrize(
    ("target", "pythons_flags", "archflags", "names", "universal"),
    [
        ("linux-x86_64", "", "", X86, False),
        ("linux-x86_64", "", "-arch arm64", X86, False),
        ("linux-aarch64", "", "", ["baseline", "dotprod"], False),
        ("win-amd64", "", "", X86, False),
        ("win-arm64", "", "", ["baseline"], False),
        ("macosx-11.0-arm64", "", "", ["baseline"], False),
        ("macosx-10.13-x86_64", "", "", X86, False),
        ("macosx-10.13-x86_64", "-arch x86_64", "-arch arm64", ["baseline"], False),
        ("macosx-11.0-arm64", "-arch arm64", BOTH, X86, True),
        ("macosx-10.13-universal2", BOTH, "", X86, True),
        ("macosx-10.13-universal2", "", "", X86, True),
        ("macosx-10.13-universal2", BOTH, "-arch arm64", ["baseline"], False),
        ("macosx-10.13-universal2", BOTH, "-arch x86_64", X86, False),
    ],
)
def test_each_target_gets_its_own_flags(setup, monkeypatch, target, pythons_flags, archflags, names, universal):
    monkeypatch.setitem(sysconfig.get_config_vars(), "CFLAGS", f"-O3 {pythons_flags} -g")
    monkeypatch.setenv("ARCHFLAGS", archflags)
    sets = setup.chosen_sets(target)
    assert list(sets) == names
    assert sets["baseline"] == []
    if universal:
        assert (set(sets["avx512"][::2]), sets["avx512"][1::2]) == ({"-Xarch_x86_64"}, setup.AVX512)
    elif names == X86:
        assert sets["avx512"] == setup.AVX512


def test_a_cross_build_names_its_target(setup, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "win-amd64")
    assert setup.target_platform() == "win-amd64"
    monkeypatch.setenv("VSCMD_ARG_TGT_ARCH", "arm64")
    assert setup.target_platform() == "win-arm64"


@pytest.mark.parametrize("target", ["win32", "linux-i686", "linux-ppc64le", "linux-armv7l"])
def test_other_processors_are_refused(setup, target):
    with pytest.raises(SystemExit, match=f"x86 or Arm processor, and this build is for {target}"):
        setup.chosen_sets(target)


def test_one_set_can_be_chosen(setup, monkeypatch):
    monkeypatch.setenv("FASTML_BUILD_ISA", "native")
    assert list(setup.chosen_sets(setup.target_platform())) == cpu.instruction_sets()[-1:]
    monkeypatch.setenv("FASTML_BUILD_ISA", "avx2")
    assert setup.chosen_sets("win-amd64") == {"avx2": setup.AVX2}
    with pytest.raises(SystemExit, match="one of native, baseline, dotprod for linux-aarch64; got 'avx2'"):
        setup.chosen_sets("linux-aarch64")


@pytest.mark.parametrize(("platform", "processor"), [("win-amd64", "x86_64"), ("win-arm64", "aarch64")])
def test_clang_cl_takes_the_place_of_msvc(setup, monkeypatch, platform, processor):
    kernels = [setup.extension(f"room.{isa}.tile", ["tile.c"], ["-flag"]) for isa in X86]
    compiler = SimpleNamespace(initialized=True)
    command = SimpleNamespace(compiler=compiler, extensions=kernels, plat_name=platform, build_temp="temp")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(SystemExit, match="Install LLVM"):
        setup.BuildKernels.use_clang_cl(command)
    monkeypatch.setattr(shutil, "which", lambda name: f"{name}.exe")
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "builtins.lib\n")
    setup.BuildKernels.use_clang_cl(command)
    assert compiler.cc == "clang-cl.exe"
    first, *_, last = kernels[0].extra_compile_args
    assert (first, last) == (f"--target={processor}-pc-windows-msvc", "/clang:-flag")
    assert kernels[0].extra_objects == ["builtins.lib"]
    assert len({kernel.extra_link_args[0] for kernel in kernels}) == len(kernels)


def test_the_size_of_memory_is_the_systems(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert limits.memory_size() == pytest.approx(psutil.virtual_memory().total, rel=0.05)
