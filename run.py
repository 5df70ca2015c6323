"""Build fastml in a virtual environment of its own (.venv), and run something there.

python3 run.py example [mnist.npz]   cluster digits and cities, and pack a knapsack
python3 run.py test [pytest options]
python3 run.py bench [topic]
python3 run.py docs                  build the site, in build/site
"""

import hashlib
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# command: (the extra that it needs, its arguments to Python)
COMMANDS = {
    "example": ("examples", [str(ROOT / "examples" / "tour.py")]),
    "test": ("test", ["-m", "pytest"]),
    "bench": ("bench", ["-m", "bench"]),
    "docs": ("docs", [str(ROOT / "docs" / "make_site.py")]),
}


def install(name: str, sources: list[Path], *arguments: str) -> None:
    """Run pip, unless it has already run for these very sources."""
    isa = os.environ.get("FASTML_ISA") or "native"  # this build stays here, so one instruction set is enough
    digest = hashlib.sha256(
        b"".join(path.read_bytes() for path in sources) + str((isa, arguments)).encode()
    ).hexdigest()
    stamp = ENVIRONMENT / f"{name}.stamp"
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing {name}...", flush=True)
        command = [PYTHON, "-m", "pip", "install", "--quiet", *arguments]
        settings = {"FASTML_BUILD_ISA": isa}
        if sys.platform == "darwin":  # and one processor, though this Python may be built for two
            settings["ARCHFLAGS"] = f"-arch {platform.machine()}"
        subprocess.run(command, env=settings | os.environ, check=True)
        stamp.write_text(digest)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("fastml needs Python 3.11 or later.")
    import tomllib

    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extra, arguments = COMMANDS[sys.argv[1]]
    if not PYTHON.with_name("pip.exe" if os.name == "nt" else "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    project = ROOT / "pyproject.toml"
    kernels = sorted(path for kind in ("pyx", "pxd", "h") for path in ROOT.glob(f"fastml/_kernels/**/*.{kind}"))
    install("fastml", [project, ROOT / "setup.py", *kernels], "--editable", str(ROOT))
    install(
        f"the {extra} extra", [], *tomllib.loads(project.read_text("utf-8"))["project"]["optional-dependencies"][extra]
    )
    sys.exit(subprocess.run([PYTHON, *arguments, *sys.argv[2:]], cwd=None if extra == "examples" else ROOT).returncode)


if __name__ == "__main__":
    main()
