"""Time fracdask against its peers: python workflows/benchmarks/run.py [SUITE ...]"""

import sys
from importlib import import_module

from harness import print_machine

SUITES = [
    "path",
    "cross_validation",
    "encoding",
    "bands",
    "band_search",
    "gaps",
    "scores",
    "trials",
    "streaming",
    "layouts",
    "sources",
    "images",
    "clusters",
    "interfaces",
    "models",
    "features",
]

if __name__ == "__main__":
    chosen = sys.argv[1:] or SUITES
    if not set(chosen) <= set(SUITES):
        sys.exit(f"The suites are: {', '.join(SUITES)}")
    print_machine()
    for suite in chosen:
        import_module(suite).run()
