"""Print the compiler flags that find this interpreter's and NumPy's headers."""

import shlex
import sys
import sysconfig
from pathlib import Path

try:
    import numpy as np
except ImportError:
    sys.exit(f"NumPy is missing from {sys.executable}.")

if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(f"{sys.executable} is a free-threaded Python, and envfarm needs an ordinary one.")

python_headers = sysconfig.get_path("include")
if not Path(python_headers, "Python.h").exists():
    sys.exit(f"Python.h is missing from {python_headers} (Debian and Ubuntu: python3-dev).")
print(shlex.join(["-isystem", python_headers, "-isystem", np.get_include()]))
