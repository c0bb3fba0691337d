"""`python train.py X` is `amnesic X`."""

import sys

from lightning_amnesic.__main__ import main

if __name__ == "__main__":
    sys.exit(main())
