"""The families of sweep.py. Each draws calls, and times them in PyTorch."""

import os

PROCESSES = min(os.cpu_count() or 1, 14)

Times = list[float]  # forward, and with backward if the call has one
