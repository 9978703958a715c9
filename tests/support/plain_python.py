"""A pytest plugin. The tests' own process runs kafkasup's plain source, which the simulation can patch and stop
between two stores. The commands that tests start run the compiled build.

With KAFKASUP_PLAIN_PYTHON at 1 or 0, both are plain or both compiled.
"""

import importlib
import os
from unittest.mock import patch

VARIABLE = "KAFKASUP_PLAIN_PYTHON"

with patch.dict(os.environ, {VARIABLE: os.environ.get(VARIABLE, "1")}):
    importlib.import_module("kafkasup")
