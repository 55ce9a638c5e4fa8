"""ray job submit --working-dir . -- python jobs/backtest.py conf/nightly.yaml [key=value ...]"""

import sys

from chronos_dist.cli import main

if __name__ == "__main__":
    sys.exit(main(["backtest", *sys.argv[1:]]))
