#!/usr/bin/env python3
"""Our attention as a PyTorch op: no copies, on PyTorch's stream, checked against PyTorch's own."""

import argparse
import contextlib
import ctypes
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

POINTER = ctypes.c_void_p
UNUSED, USED = b"dltensor", b"used_dltensor"  # a capsule's name says who must free its tensor

python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = POINTER
python.PyCapsule_New.restype = ctypes.py_object


@contextlib.contextmanager
def lent(*tensors: torch.Tensor) -> Iterator[Any]:
    """DLPack pointers, of which the callee clears those that it takes over."""
    capsules = [ctypes.py_object(torch.utils.dlpack.to_dlpack(x.detach())) for x in tensors]
    pointers = (POINTER * len(tensors))(*(python.PyCapsule_GetPointer(c, UNUSED) for c in capsules))
    yield pointers
    for capsule, pointer in zip(capsules, pointers, strict=True):
        if pointer is None:
            python.PyCapsule_SetName(capsule, USED)


def received(pointers: Any) -> list[torch.Tensor]:
    return [torch.from_dlpack(python.PyCapsule_New(POINTER(p), UNUSED, None)) for p in pointers]


def stream_of(x: torch.Tensor) -> POINTER:
    return POINTER(torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else None)


class WindowAttention(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(context: Any, bridge: ctypes.CDLL, window: int, *qkv: torch.Tensor) -> torch.Tensor:
        out, saved = (POINTER * 1)(), POINTER()
        with lent(*qkv) as pointers:
            error = bridge.window_attention_forward(
                stream_of(qkv[0]), pointers, ctypes.c_int64(window), out, ctypes.byref(saved)
            )
        if error:
            raise ValueError(error.decode())
        context.bridge, context.call = bridge, saved
        weakref.finalize(context, bridge.window_attention_forget, saved)
        (result,) = received(out)
        context.save_for_backward(*qkv, result)
        return result

    @staticmethod
    def backward(context: Any, dout: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = context.saved_tensors  # PyTorch throws if one was changed in place
        dqkv = (POINTER * 3)()
        with lent(dout) as pointers:
            error = context.bridge.window_attention_backward(
                stream_of(dout), context.call, pointers, dqkv
            )
        if error:
            raise ValueError(error.decode())
        return None, None, *received(dqkv)


def worst_error(bridge: ctypes.CDLL, device: str, dtype: torch.dtype) -> float:
    length, window = 1024, 200
    source = torch.randn(2, length, 3, 4, 64, device=device).to(dtype)
    dout = torch.randn(2, 4, length, 64, device=device).to(dtype)
    packed = torch.zeros_like(source)
    if device == "cuda":
        torch.cuda._sleep(10**8)  # work on any other stream would still find zeros
    qkv = packed.copy_(source).requires_grad_().permute(2, 0, 3, 1, 4)
    ours = WindowAttention.apply(bridge, window, *qkv)

    exact = source.double().requires_grad_()
    distance = torch.arange(length)[:, None] - torch.arange(length)
    mask = ((distance >= 0) & (distance < window)).to(device)
    theirs = torch.nn.functional.scaled_dot_product_attention(*exact.permute(2, 0, 3, 1, 4), mask)
    ours.backward(dout)
    theirs.backward(dout.double())
    pairs = (ours, theirs), (packed.grad, exact.grad)
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", help="the path of libpytorch_bridge.so")
    bridge = ctypes.CDLL(parser.parse_args().bridge)
    bridge.window_attention_forward.restype = ctypes.c_char_p
    bridge.window_attention_backward.restype = ctypes.c_char_p
    device = "cuda" if torch.cuda.is_available() else "cpu"
    agrees = True
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
        # The first call plans the pattern, and so waits; later ones do not.
        for dtype, bound in 2 * [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)]:
            error = worst_error(bridge, device, dtype)
            print(f"{dtype} on {device}: result and gradients within {error:.1e} of {bound:.0e}")
            agrees &= error < bound
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
