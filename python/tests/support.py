"""Definitions in plain PyTorch, and comparisons with them."""

import torch

# The library's own, from docs/tensors.md, as a share of the largest element.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def learned(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def heads(length=40, dtype=torch.float64, size=16):
    """q, k and v, with two heads of q for each of k's."""
    return [learned(2, count, length, size, dtype=dtype) for count in (4, 2, 2)]


def places(length):
    return torch.arange(length)[:, None], torch.arange(length)


def products(q, k, scale=None):
    keys = k.double().repeat_interleave(q.shape[-3] // k.shape[-3], -3)
    return q.double() @ keys.mT * (q.shape[-1] ** -0.5 if scale is None else scale)


def weights_of(scores, visible):
    visible = visible.to(scores.device).expand(scores.shape)
    sees_any = visible.any(-1, keepdim=True)
    return scores.masked_fill(~visible & sees_any, -torch.inf).softmax(-1) * sees_any


def weighted(weights, v):
    return weights @ v.double().repeat_interleave(weights.shape[-3] // v.shape[-3], -3)


def dense_attention(q, k, v, visible, change=lambda scores: scores, scale=None):
    return weighted(weights_of(change(products(q, k, scale)), visible), v)


def assert_near(actual, expected, dtype=None):
    bound = TOLERANCES[dtype or actual.dtype] * max(
        [*expected.abs().flatten().topk(min(expected.numel(), 1))[0].tolist(), 1e-3]
    )
    torch.testing.assert_close(actual.double(), expected.double(), atol=bound, rtol=0)


def assert_same_function(actual, expected, inputs, dtype=None):
    """The results agree, and so do their gradients."""
    dtype = dtype or actual.dtype
    assert_near(actual, expected, dtype)
    grad = torch.randn_like(actual)
    ours = torch.autograd.grad(actual, inputs, grad, retain_graph=True)
    theirs = torch.autograd.grad(expected, inputs, grad.to(expected.dtype), retain_graph=True)
    for a, b in zip(ours, theirs, strict=True):
        assert_near(a, b, dtype)
