"""Replaces Streamlit's IP address lookups, which contact external hosts, with a stub.

Python imports this module at startup if its directory is in PYTHONPATH. Each call is appended to
the file that CHURNVIZ_TEST_LOOKUP_LOG names.
"""

import os
import sys
from pathlib import Path
from types import ModuleType


def record_lookup():
    with Path(os.environ.get("CHURNVIZ_TEST_LOOKUP_LOG", os.devnull)).open("a") as log:
        log.write("lookup\n")


stub = sys.modules["streamlit.net_util"] = ModuleType("streamlit.net_util")
stub.get_external_ip = stub.get_internal_ip = record_lookup
