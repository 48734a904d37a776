"""Readers for the files in assets/ and the JavaScript libraries bundled in Python packages."""

from functools import cache
from importlib.resources import files

import jinja2

LIBRARY_PATHS = {
    "plotly": "package_data/plotly.min.js",
    "pyvis": "lib/vis-9.1.2/vis-network.min.js",
}


def read_library(package: str) -> str:
    """Read `package`'s JavaScript bundle, without the reference to its missing source map."""
    return (
        (files(package) / LIBRARY_PATHS[package])
        .read_text("utf-8")
        .replace("sourceMappingURL=", "")
    )


@cache
def read_asset(name: str, package: str = "churnviz.charts") -> str:
    return (files(package) / "assets" / name).read_text("utf-8")


@cache
def load_template(name: str) -> jinja2.Template:
    return jinja2.Environment(autoescape=True).from_string(read_asset(name))
