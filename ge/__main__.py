"""`python -m ge` is the `ge` command."""

import sys

from ge.tools.cli import main

sys.exit(main())
