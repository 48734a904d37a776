"""The versions of the code and the libraries that made a run."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

_LIBRARIES = (
    "duckdb", "lightgbm", "numba", "numpy", "pandas", "pyarrow", "scikit-learn",
    "scipy", "shap", "torch", "torch-geometric",
)  # fmt: skip
"""Those that affect a risk or a reason."""


class SoftwareVersions(BaseModel, frozen=True):
    churnviz: str
    source_hash: str
    """The SHA-256 of the package's Python files. It differs between commits of one version."""
    python: str
    platform: str
    libraries: dict[str, str]


@cache
def compute_source_hash() -> str:
    """It is cached, so a process that was upgraded but not restarted reports the code it loaded."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    names = sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py"))
    for name in names:
        if not name.startswith("dashboard/"):  # Only a wheel has that directory.
            digest.update(f"{name}\0{(root / name).read_text('utf-8')}\0".encode())
    return digest.hexdigest()


@cache
def get_software_versions() -> SoftwareVersions:
    """Return the versions of this process, without importing the libraries."""
    return SoftwareVersions(
        churnviz=version("churnviz"),
        source_hash=compute_source_hash(),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        libraries={name: version(name) for name in _LIBRARIES},
    )
