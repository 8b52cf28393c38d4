"""Prints the walk of one kind and seed."""

import sys

from tests.model.kinds import KINDS
from tests.model.walk import Walk

walk = Walk(int(sys.argv[2]), KINDS[sys.argv[1]])
try:
    walk.run()
finally:
    sys.stdout.write(f"{walk.story()}\n")
