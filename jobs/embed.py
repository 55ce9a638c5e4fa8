"""ray job submit --working-dir . -- python jobs/embed.py conf/nightly.yaml [key=value ...]
spark-submit jobs/embed.py conf/nightly.yaml [key=value ...]
"""

import sys

from chronos_dist.cli import main

if __name__ == "__main__":
    sys.exit(main(["embed", *sys.argv[1:]]))
