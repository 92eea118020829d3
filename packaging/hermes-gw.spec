# PyInstaller's recipe for dist/hermes-gw. `make binary` runs it in an environment that holds no optional package.

import os
import runpy
import shutil
from importlib.metadata import distribution
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

HERE = Path(SPECPATH)
SANDBOX_PYTHON = runpy.run_path(str(HERE.parent / "native/sandbox/python/bundle.py"))

# The executable never downloads, and serves local models through llama-server only.
NOT_SHIPPED = [
    "hermes_gw.cli.first_run",
    "hermes_gw.models.local.convert",
    "hermes_gw.models.local.embedded",
    "hermes_gw.models.local.starter",
]
# Libraries name these in imports that the gateway never reaches.
UNUSED = [
    "_tkinter",
    "faker",
    "litestar.testing",
    "pip",
    "pkg_resources",
    "polyfactory",
    "pydoc_data",
    "readline",
    "setuptools",
    "tkinter",
    "unittest",
]

# Litestar needs the module `multipart`. The MCP SDK brings python-multipart, whose package of that name would be found
# first. Installed, that package passes the import on; frozen, it cannot. So the module gets a folder that comes earlier.
FIRST = Path(workpath) / "first"
FIRST.mkdir(parents=True, exist_ok=True)
shutil.copy(distribution("multipart").locate_file("multipart.py"), FIRST)

analysis = Analysis(
    [str(HERE / "entry.py")],
    pathex=[str(FIRST)],
    hiddenimports=[
        *collect_submodules("hermes_gw", filter=lambda name: name not in NOT_SHIPPED),
        "tiktoken_ext.openai_public",
        *SANDBOX_PYTHON["extension_modules"](),
    ],
    datas=[
        *collect_data_files("hermes_gw", excludes=["**/*.pyi", "py.typed", "sandbox/hermes-python"]),
        # The sandbox gets these programs as source text.
        *collect_data_files("hermes_gw", include_py_files=True, includes=["tools/builtin/confined/*.py"]),
        # Several libraries read their own version when they are imported. Their licences come along.
        *copy_metadata("hermes-gw", recursive=True),
    ],
    excludes=NOT_SHIPPED + UNUSED,
    runtime_hooks=[str(path) for path in sorted((HERE / "hooks").glob("*.py"))],
)
# pip's own notes are of no use here, and hold a path of the build machine.
datas = [entry for entry in analysis.datas if Path(entry[0]).name not in ("direct_url.json", "INSTALLER", "RECORD")]

# The cluster's engine goes in as it is: as data it is not stripped, and it keeps its permission to run.
engine = []
if program := os.environ.get("NATS_SERVER"):
    if not shutil.which(Path(program).absolute()):
        raise SystemExit(f"NATS_SERVER names {program}, which is not a program.")
    engine.append(("engine/nats-server", str(Path(program).resolve()), "DATA"))

# Every start unpacks the libraries, so they are stripped. The bootloader passes each signal on to the gateway.
EXE(
    PYZ(analysis.pure),
    analysis.scripts,
    analysis.binaries,
    datas,
    engine,
    SANDBOX_PYTHON["files"](Path(workpath)),
    name="hermes-gw",
    strip=True,
    upx=False,
    bootloader_ignore_signals=False,
)
