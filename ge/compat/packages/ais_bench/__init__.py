"""ais_bench, the inference tool of Ascend's model zoo. See docs/pyacl.md."""

import aclruntime  # noqa: F401 (it finds ge, which the other modules import)
