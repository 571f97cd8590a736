"""cpu/: PyTorch on the CPU, eager, and in f32 unless the name says otherwise."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from .support import Case, Figures
from .train import SMOLLM2, GptShape, gpt, trainer

LENGTH, WINDOW = 8192, 512

STEPS = 20


def wall_ms(call: Callable[[], object]) -> float:
    call()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def train(fused: bool) -> Figures:
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    model, loss = gpt(GptShape(4, 4, 128, 64), attend, "cpu")
    steps = trainer(model, loss, (12, 64), fused)
    step_ms = wall_ms(lambda: steps(STEPS)) / STEPS

    model.zero_grad()
    with torch.profiler.profile(profile_memory=True) as profile:
        steps(1)
    return {"step_ms": step_ms, "peak_mib": peak_mib(model, profile)}


def window() -> Figures:
    qkv = [torch.randn(1, 4, LENGTH, 64, requires_grad=True) for _ in range(3)]
    mask = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril().triu(1 - WINDOW)
    # Converted once here, and not by SDPA in every call.
    added = torch.zeros(mask.shape).masked_fill(~mask, -torch.inf)
    attend = functools.partial(F.scaled_dot_product_attention, *qkv, attn_mask=added)
    with torch.no_grad():
        forward = wall_ms(attend)
    dout = torch.randn_like(qkv[0])
    both = wall_ms(lambda: torch.autograd.grad(attend(), qkv, dout))
    return {"fwd_ms": forward, "fwd_bwd_ms": both}


def decode(dtype: torch.dtype) -> Figures:
    """A bare loop over transformers' model, without the cost of its `generate`."""
    import transformers  # which no other workload needs

    layers, width, hidden, heads, kv_heads, vocabulary = SMOLLM2
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        tie_word_embeddings=True,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    with torch.inference_mode():
        last = model(torch.randint(vocabulary, (1, 128)))

    def steps() -> None:
        nonlocal last
        for _ in range(STEPS):
            last = model(last.logits[:, -1:].argmax(-1), past_key_values=last.past_key_values)

    with torch.inference_mode():
        return {"fwd_ms": wall_ms(steps) / STEPS}


def peak_mib(model: torch.nn.Module, profile: torch.profiler.profile) -> int:
    """The parameters and their two moments, and the most that the profiled step held besides."""
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))
    return int(3 * sum(p.nbytes for p in model.parameters()) + max(held)) >> 20


def cases() -> dict[str, Case]:
    return {
        "cpu/train/eager": functools.partial(train, fused=False),
        "cpu/train/fused": functools.partial(train, fused=True),
        "cpu/window/sdpa": window,
        "cpu/decode-f32/transformers": functools.partial(decode, torch.float32),
        "cpu/decode-bf16/transformers": functools.partial(decode, torch.bfloat16),
    }
