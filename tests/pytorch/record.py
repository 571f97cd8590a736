#!/usr/bin/env python3
"""Rewrites tests/data/pytorch.safetensors. It needs torch and safetensors; the tests do not."""

from pathlib import Path

import torch
from cases import elementwise, movement, products, rows, training
from cases.inputs import recorder

torch.set_num_threads(1)
torch.backends.mkldnn.enabled = False  # PyTorch's own kernels are the reference
for family in (elementwise, rows, movement, products, training):
    recorder.family = family.__name__.removeprefix("cases.")
    for record in family.PARTS:
        record()
recorder.save(Path(__file__).parent.parent / "data" / "pytorch.safetensors")
