"""Python imports this as it starts. It arms the hook, then runs the image's own sitecustomize, if any.

An image may still hold a Python 2 for other tools, so this file must parse there too.
"""

import os
import sys

here = os.path.dirname(os.path.abspath(__file__))
if sys.version_info[:2] >= (3, 6):  # noqa: UP036
    __import__("tidegate_import").arm(__import__("tidegate_hook"))
if os.path.isdir(os.path.join(here, "lib")):  # modules for the user's script
    sys.path.append(os.path.join(here, "lib"))

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
