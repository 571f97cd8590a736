#!/usr/bin/env python3
"""Files pass to and from the safetensors package, and hold SciPy's BSR arrays: RESAVE_PROGRAM"""

import json
import subprocess
import sys
import tempfile

import ml_dtypes
import numpy as np
import safetensors.numpy
import scipy.sparse

KEPT = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int64, np.bool_]
WIDENED = {np.int8: np.int32, np.uint8: np.int32, np.int16: np.int32, np.uint16: np.int32}
WIDENED[np.uint32] = np.int64


def resaved(tensors, metadata):
    with tempfile.TemporaryDirectory() as folder:
        safetensors.numpy.save_file(tensors, f"{folder}/theirs", metadata)
        subprocess.run([sys.argv[1], f"{folder}/theirs", f"{folder}/ours"], check=True)
        with safetensors.safe_open(f"{folder}/ours", "np") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata()


random = np.random.default_rng(1)
for stored, loaded in ({kind: kind for kind in KEPT} | WIDENED).items():
    shapes = {"scalar": (), "empty": (0, 3), "größe": (3, 5)}
    sent = {name: random.integers(-99, 99, shape).astype(stored) for name, shape in shapes.items()}
    got, metadata = resaved(sent, None)
    assert metadata == {"blksprs.format": "1"} and got.keys() == sent.keys()
    for name, x in sent.items():
        assert got[name].dtype == loaded and np.array_equal(got[name], x), (stored, name)

for kind in [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]:
    every = np.arange(256, dtype=np.uint8).view(kind)
    got, _ = resaved({"x": every}, None)
    assert np.array_equal(got["x"], every.astype(np.float32), equal_nan=True), kind

dense = random.normal(size=(12, 20)) * np.kron(random.random((3, 5)) < 0.5, np.ones((4, 4)))
bsr = scipy.sparse.bsr_array(dense, blocksize=(4, 4)).sorted_indices()
parts = {"x.row_offsets": bsr.indptr, "x.columns": bsr.indices, "x.values": bsr.data}
description = json.dumps({"shape": dense.shape, "block_size": 4})
got, metadata = resaved(parts, {"blksprs.sparse.x": description, "note": "kept"})
assert np.array_equal(got["x.dense"], dense) and metadata["note"] == "kept"
assert all(np.array_equal(got[name], x) for name, x in parts.items())
print("files pass both ways")
