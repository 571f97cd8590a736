"""The Python library's API, against what that library itself has recorded, and by definition."""

import json
import os
import pathlib

import pytest
import torch
from support import assert_near, assert_same_function, dense_attention, learned, places

import blksprs_torch.compat as blksprs
from blksprs_torch.compat import layouting, ops, utils

FOLDER = pathlib.Path(
    os.environ.get("BLKSPRS_CONFORMANCE", pathlib.Path(__file__).parents[3] / "shared/conformance")
)


def recorded_call(name, t, size, a):
    def pair(key):
        return t.get(f"{key}.values"), t.get(f"{key}.layout")

    x, index, layout = pair("x"), pair("index"), t.get("layout")
    if name.startswith("attention"):
        first = (*pair("q"), *pair("k"), *pair("v"), layout, size)
        if "table" not in t:
            options = (a.get("scale"), *pair("mask"), *pair("bias"))
            return ops.flash_attention(*first, *options, causal_lengths=t.get("causal_lengths"))
        return ops.flash_attention_relative_embeddings(
            *first,
            *(t["query_relations"], t["key_relations"], t["table"], a["bounds"]),
            query_relation_validity=t["query_valid"],
            key_relation_validity=t["key_valid"],
        )
    own = lambda module, prefix="": getattr(module, prefix + name.removeprefix("layout_"))  # noqa: E731
    calls = {
        "to_sparse": lambda: ops.to_sparse(t["x"], layout, size),
        "to_dense": lambda: ops.to_dense(*x, size, a["fill_value"]),
        "transpose softmax": lambda: own(ops)(*x, size),
        "repeat_interleave": lambda: ops.repeat_interleave(*x, a["repeats"], size),
        "repeat": lambda: ops.repeat(*x, a["repeats"], size, layout),
        "split merge": lambda: own(ops)(*x, a["partitions"], a["dim"], size),
        "adapt_layout": lambda: ops.adapt_layout(*x, size, a.get("to_block_size", size), layout),
        "matmul": lambda: ops.matmul(*x, *pair("y"), layout, size),
        "layout_matmul": lambda: own(layouting, "build_sparsity_layout_")(t["x"], t["y"]),
        "layout_of": lambda: layouting.build_sparsity_layout(t["x"], size),
        "layout_causal": lambda: layouting.build_causal_self_attention_layout(t["lengths"], size),
        "layout_window": lambda: layouting.build_causal_window_self_attention_layout(
            t["lengths"], size, a["window"]
        ),
        "layout_distribution": lambda: layouting.build_distribution_layout(
            *index, a["dim"], a["size"], size
        ),
        "row_wise_sum row_wise_max": lambda: own(ops.misc)(*x, size),
        "row_wise": lambda: own(ops.misc)(*x, t["y.values"], size),
        "broadcast": lambda: own(ops.misc)(t["x"], t["y"], layout, size),
        "gather": lambda: ops.gather(*x, a["dim"], *index, size),
        "scatter_reduce": lambda: ops.scatter_reduce(*x, a["dim"], index[0], layout, size),
        "scatter": lambda: ops.scatter(*x, a["dim"], index[0], layout, size),
    }
    return next(call for starts, call in calls.items() if name.startswith(tuple(starts.split())))()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.safetensors")), ids=lambda path: path.stem)
def test_results_are_the_recorded_ones(device, path):
    with pytest.importorskip("safetensors").safe_open(path, "pt", device) as file:
        t = {key: file.get_tensor(key) for key in file.offset_keys()}
        arguments = json.loads(file.metadata()["arguments"])
    learners = [
        key.removesuffix(".grad") for key in t if key.endswith(".grad") and key != "out.grad"
    ]
    leaves = [t.get(f"{key}.values", t.get(key)).requires_grad_() for key in learners]
    out = recorded_call(path.stem, t, arguments["block_size"], arguments)
    if isinstance(out, tuple):
        out, layout = out
        assert torch.equal(layout, t["out.layout"])
    assert isinstance(out, blksprs.BlksprsTensor) == ("out.values" in t)
    torch.testing.assert_close(out, t.get("out.values", t.get("out")), atol=2e-5, rtol=2e-5)
    for key, grad in zip(
        learners, torch.autograd.grad(out, leaves, t["out.grad"]) if leaves else (), strict=True
    ):
        assert_near(grad, t[f"{key}.grad"])


def test_attention_composed_of_ops_is_flash_attention_and_the_definition(device):
    qkv = [learned(2, 64, 32, dtype=torch.float32) for _ in range(3)]
    full = layouting.build_sparsity_layout_full(qkv[0], 16)
    grid = (torch.rand(2, 4, 4) < 0.5) | torch.eye(4, dtype=torch.bool)
    q, k, v = (ops.to_sparse(x, full, 16) for x in qkv)
    i, j = places(64)
    expected = dense_attention(*qkv, grid[:, i // 16, j // 16], scale=1)
    weights = ops.softmax(ops.matmul(q, full, *ops.transpose(k, full, 16), grid, 16), grid, 16)
    cache = {}
    for out in (
        torch.compile(ops.matmul, backend="aot_eager")(weights, grid, v, full, full, 16),
        ops.flash_attention(q, full, k, full, v, full, grid, 16, scale=1, layout_cache=cache),
    ):
        assert_same_function(ops.to_dense(out, full, 16), expected, qkv)
    assert torch.equal(cache["sparsity_layout_o"], full)


def test_heads_wider_than_the_fused_op_takes(device):
    qkv = [learned(1, 32, size, dtype=torch.float32) for size in (592, 592, 608)]
    pairs = [
        (ops.to_sparse(x, full, 16), full)
        for x in qkv
        for full in [layouting.build_sparsity_layout_full(x, 16)]
    ]
    lengths = torch.tensor([32])
    grid = layouting.build_causal_self_attention_layout(lengths, 16)
    out = ops.flash_attention(*sum(pairs, ()), grid, 16, causal_lengths=lengths)
    i, j = places(32)
    assert_same_function(ops.to_dense(out, pairs[2][1], 16), dense_attention(*qkv, j <= i), qkv)


def test_a_window_mask_hides_every_pair_outside_the_window(device):
    grid = layouting.build_causal_window_self_attention_layout([45], 16, 18)
    hidden = ops.to_dense(
        *layouting.build_causal_window_self_attention_mask([45], grid, 16, 18), 16
    )
    i, j = places(48)
    assert torch.equal(grid[0, i // 16, j // 16] & ~hidden[0], (j <= i) & (i - j < 18) & (i < 45))


def test_modules_apply_to_rows(device):
    grid = torch.tensor([[[1, 0], [0, 0], [1, 1]]], dtype=torch.bool)
    d, linear, norm = (
        learned(1, 48, 32, dtype=torch.float32),
        torch.nn.Linear(32, 16),
        torch.nn.LayerNorm(32),
    )
    x = ops.to_sparse(d, grid, 16)
    dense = ops.to_dense(x, grid, 16)
    out = ops.to_dense(*utils.apply_torch_linear(x, grid, 16, linear), 16)
    assert_same_function(out, linear(dense), [d, *linear.parameters()])
    out = utils.apply_torch_normalisation(x, grid, 16, norm)
    assert_same_function(out, ops.to_sparse(norm(dense), grid, 16), [d, *norm.parameters()])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layout_that_changes_in_place_is_read_again(device, mode):
    with mode():
        dense, grid = (
            torch.arange(512, dtype=torch.int16).view(1, 16, 32),
            torch.tensor([[[True, False]]]),
        )
        assert torch.equal(ops.to_sparse(dense, grid, 16), dense[..., :16])
        x = ops.to_sparse(dense, grid.logical_not_(), 16)
        assert torch.equal(x, dense[..., 16:])
        ops.transpose(x, grid, 16)[1].zero_()
        assert torch.equal(ops.transpose(x, grid, 16)[1], grid.mT)


def test_bad_arguments_raise_what_the_python_library_does():
    x, grid = torch.ones(1, 16, 16), torch.ones(1, 1, 1)
    for call, kind in [
        (lambda: ops.to_sparse(x, grid * 2, 16), ValueError),
        (lambda: ops.to_dense(x, grid * 0, 16), ValueError),
        (lambda: ops.softmax(x.half(), grid, 16), ValueError),
        (lambda: ops.repeat(x, grid, (1.5, 1, 1), 16), TypeError),
        (lambda: ops.gather(x, grid, 2, x.int() * 16, grid, 16), IndexError),
        (lambda: ops.split(x, grid, 1, 0, 16), NotImplementedError),
    ]:
        with pytest.raises(kind):
            call()
