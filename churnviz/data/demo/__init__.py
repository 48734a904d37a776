"""A simulated bank and telco with known ground truth. See docs/demo.md."""

from churnviz.data.demo.settings import FIRST_RUN_CLIENT_COUNT, Intervention, Mechanisms
from churnviz.data.demo.simulation import Simulation, simulate
from churnviz.data.demo.writer import write_demo

__all__ = [
    "FIRST_RUN_CLIENT_COUNT",
    "Intervention",
    "Mechanisms",
    "Simulation",
    "simulate",
    "write_demo",
]
