"""ray job submit --working-dir . -- python jobs/train.py conf/nightly.yaml [key=value ...]"""

import sys

from chronos_dist.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
