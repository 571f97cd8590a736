"""Each op as PyTorch spells it. operations.cpp and training.cpp have the same names."""

import operator

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.optim import lr_scheduler

# In the order of blksprs::DType, as an argument names them.
DTYPES = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int32,
    torch.int64,
    torch.bool,
]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def on_tensors(function):
    """For an op that takes no number in PyTorch, or takes a less exact shortcut for one."""

    def call(a, b):
        like = a if torch.is_tensor(a) else b
        return function(
            *(x if torch.is_tensor(x) else torch.tensor(x, dtype=like.dtype) for x in (a, b))
        )

    return call


def reduction(of_all, along):
    return lambda x, dim=None, keep=0: of_all(x) if dim is None else along(x, dim, bool(keep))


def stable_topk(x, k, dim, largest):
    """torch.topk leaves the order of ties open, so only its values are held against ours."""
    indices = x.argsort(dim=dim, descending=bool(largest), stable=True)
    indices = indices.narrow(dim, 0, k) if x.dim() else indices
    values = x.gather(dim, indices)
    expected = x.topk(k, dim, bool(largest)).values
    torch.testing.assert_close(values, expected, rtol=0, atol=0, equal_nan=True)
    return values, indices


def cross_entropy(logits, targets, ignored, reduction):
    classes_second = logits.movedim(-1, 1) if logits.dim() > 2 else logits
    reduction = ["mean", "sum", "none"][reduction]
    return F.cross_entropy(
        classes_second, targets.long(), ignore_index=ignored, reduction=reduction
    )


def attention(q, k, v, visible, bias=None, scale=None):
    mask = visible if bias is None else bias.masked_fill(~visible, -torch.inf)
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


def rotary(x, offset, interleaved):
    size = x.size(-1)
    frequencies = 10000.0 ** (-torch.arange(0, size, 2, dtype=x.dtype) / size)
    angles = torch.outer(torch.arange(x.size(-2), dtype=x.dtype) + offset, frequencies)
    pairs = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = torch.complex(*pairs) * torch.polar(torch.ones_like(angles), angles)
    parts = (turned.real, turned.imag)
    return torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)


def shifted_sum(x):
    """PyTorch refuses or garbles an overlap, so it gets a copy."""
    x[1:] += x[:-1].clone()
    return x


def on_long_rows(function):
    """Repeats each row's first element up to `length`, and keeps the last results. In f64, since
    PyTorch's own f32 sums drift over such a row."""

    def call(x, length):
        rows = torch.cat([x[:, :1].expand(-1, length - x.size(1)), x], 1)
        y = function(rows.double())[:, -x.size(1) :]
        return y.to(x.dtype) if y.is_floating_point() else y

    return call


def autocast_linear(x, weight, bias, dtype):
    with torch.autocast("cpu", DTYPES[dtype]):
        return F.linear(x, weight, bias)


def called_with(module, parameters, *arguments):
    names = [name for name, _ in module.named_parameters()]
    return functional_call(module, dict(zip(names, parameters, strict=True)), arguments)


def multi_head_attention(x, visible, heads, *parameters):
    module = nn.MultiheadAttention(x.size(-1), heads, batch_first=True)
    return called_with(module, parameters, x, x, x, None, False, ~visible)[0]


def transformer_block(x, visible, heads, *parameters):
    width = x.size(-1)
    module = nn.TransformerEncoderLayer(
        width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    return called_with(module, parameters, x, ~visible)


def train(make, start, grads, rate, late_decay):
    """Two parameters after each step, as the rate falls. The second has its own weight decay, and
    no gradient in steps 0 and 2."""
    first, second = start.clone(), start.clone()
    optimizer = make([{"params": [first]}, {"params": [second], "weight_decay": late_decay}])
    history = []
    for step, grad in enumerate(grads):
        first.grad = grad.clone()
        second.grad = None if step in (0, 2) else grad.clone()
        for group in optimizer.param_groups:
            group["lr"] = rate / (step + 1)
        optimizer.step()
        history.append(torch.stack([first, second]))
    return torch.stack(history)


def sgd(start, grads, rate, late_decay, decay, momentum):
    def make(groups):
        return torch.optim.SGD(groups, momentum=momentum, weight_decay=decay)

    return train(make, start, grads, rate, late_decay)


def adamw(start, grads, rate, late_decay, decay, beta1, beta2, eps):
    def make(groups):
        return torch.optim.AdamW(groups, betas=(beta1, beta2), eps=eps, weight_decay=decay)

    return train(make, start, grads, rate, late_decay)


def with_defaults(optimizer_class):
    def run(parameter, grads):
        optimizer = optimizer_class([parameter])
        for parameter.grad in grads:
            optimizer.step()
        return parameter

    return run


def clip_grad_norm(max_norm, *grads):
    parameters = [torch.zeros(1)] + [torch.zeros_like(grad) for grad in grads]
    for parameter, grad in zip(parameters[1:], grads, strict=True):
        parameter.grad = grad
    return nn.utils.clip_grad_norm_(parameters, max_norm), *grads


def cosine_schedule(peak, floor, warm_up, total):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, total - warm_up, floor)
    if warm_up:
        rise = lr_scheduler.LinearLR(optimizer, 1 / warm_up, total_iters=warm_up - 1)
        schedule = lr_scheduler.SequentialLR(optimizer, [rise, schedule], [warm_up])
    rates = []
    for _ in range(total + 1):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return torch.tensor(rates, dtype=torch.float64)


def loss_scaler(parameter, grads, initial_scale, growth_interval):
    optimizer = torch.optim.SGD([parameter.requires_grad_()], lr=0.125, momentum=0.5)
    scaler = torch.amp.GradScaler("cpu", initial_scale, growth_interval=growth_interval)
    scales = []
    for grad in grads:
        optimizer.zero_grad()
        scaler.scale((parameter * grad).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return parameter.detach(), torch.tensor(scales, dtype=torch.float64)


OPERATIONS = {
    **named(torch, "neg abs exp log sqrt rsqrt sin cos tanh sigmoid relu isnan clamp where matmul"),
    **named(torch, "masked_fill softmax log_softmax cumsum index_select gather index_add chunk"),
    **named(torch, "unbind flatten transpose select squeeze unsqueeze"),
    **named(operator, "add sub mul eq ne lt le gt ge iadd isub imul itruediv invert"),
    "and": operator.and_,
    "or": operator.or_,
    "div": torch.div,
    "pow": on_tensors(torch.pow),
    "maximum": on_tensors(torch.maximum),
    "minimum": on_tensors(torch.minimum),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "to": lambda x, dtype: x.to(DTYPES[dtype]),
    "full": lambda value, dtype: torch.full((2,), value, dtype=DTYPES[dtype]),
    "arange": lambda count, first, dtype: torch.arange(count).to(DTYPES[dtype])[first:],
    "copy_": torch.Tensor.copy_,
    "fill_": torch.Tensor.fill_,
    "shifted_sum": shifted_sum,
    "dropout": lambda x, probability, training: F.dropout(x, probability, bool(training)),
    "sum": reduction(torch.sum, torch.sum),
    "mean": reduction(torch.mean, torch.mean),
    "max": reduction(torch.max, torch.amax),
    "min": reduction(torch.min, torch.amin),
    "argmax": reduction(None, torch.argmax),
    "argmin": reduction(None, torch.argmin),
    "sum_to_size": lambda x, *shape: x.sum_to_size(shape),
    "argsort": lambda x, dim, down: x.argsort(dim=dim, descending=bool(down), stable=True),
    "topk": stable_topk,
    "bincount": lambda x, length: x.bincount(minlength=length),
    "cross_entropy": cross_entropy,
    "layer_norm": lambda x, weight, bias, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
    "rms_norm": lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    "long_sum": on_long_rows(lambda x: x.sum(1, True)),
    "long_max": on_long_rows(lambda x: x.amax(1, True)),
    "long_argmax": on_long_rows(lambda x: x.argmax(1, True)),
    "long_cumsum": on_long_rows(lambda x: x.cumsum(1)),
    "long_softmax": on_long_rows(lambda x: x.softmax(1)),
    "long_log_softmax": on_long_rows(lambda x: x.log_softmax(1)),
    "long_layer_norm": on_long_rows(lambda x: F.layer_norm(x, x.shape[1:])),
    "long_rms_norm": on_long_rows(lambda x: F.rms_norm(x, x.shape[1:], eps=1e-5)),
    "embedding": lambda weight, ids: F.embedding(ids, weight),
    "cat": lambda dim, *tensors: torch.cat(tensors, dim),
    "stack": lambda dim, *tensors: torch.stack(tensors, dim),
    "split_with_sizes": lambda x, dim, *sizes: x.split_with_sizes(sizes, dim),
    "reshape": lambda x, *shape: x.reshape(shape),
    "expand": lambda x, *shape: x.expand(shape),
    "permute": lambda x, *dims: x.permute(dims),
    "slice": torch.ops.aten.slice,
    "linear": F.linear,
    "autocast_linear": autocast_linear,
    "attention": attention,
    "causal_attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "rotary": rotary,
    "Linear": lambda x, *own: called_with(nn.Linear(1, 1, bias=len(own) > 1), own, x),
    "Embedding": lambda ids, weight: called_with(nn.Embedding(1, 1), [weight], ids),
    "LayerNorm": lambda x, *own: called_with(nn.LayerNorm(x.size(-1), bias=len(own) > 1), own, x),
    "Dropout": lambda x, probability, training: nn.Dropout(probability).train(bool(training))(x),
    "MultiHeadAttention": multi_head_attention,
    "TransformerBlock": transformer_block,
    "SGD": sgd,
    "AdamW": adamw,
    "default_SGD": with_defaults(torch.optim.SGD),
    "default_AdamW": with_defaults(torch.optim.AdamW),
    "clip_grad_norm": clip_grad_norm,
    "CosineSchedule": cosine_schedule,
    "LossScaler": loss_scaler,
}
