"""Prints the walk of one seed."""

import sys

from tests.model.walk import Walk

walk = Walk(int(sys.argv[1]))
try:
    walk.run()
finally:
    sys.stdout.write(f"{walk.story()}\n")
