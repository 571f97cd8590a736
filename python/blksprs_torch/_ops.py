"""The custom ops, one for each kind of result. Each runs a program of `_program`.

They keep nothing between forward and backward, so PyTorch alone decides what is saved, for how
long, and what is computed again. For its closures, backward runs the program a second time, in
which the library spares the kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _native
from ._handles import handle_for
from ._native import taken
from ._program import Program, Step, encoded, parsed
from ._runtime import lent, untraced, within

Shape = Sequence[int]

_library = torch.library.Library("blksprs", "DEF")
_CALL = "str program, Tensor[] tensors, SymInt[] integers, float[] floats"
# Inductor's graphs would not notice that a handle has changed.
_TAGS = [
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
]
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class Saving(NamedTuple):
    """What the closures of an op read."""

    inputs: bool
    results: bool
    intermediates: bool = False


_LINEAR = """to_sparse to_dense to_sparse_row_striped to_dense_row_striped zero_padding spread onto
    transpose adapt_layout repeat repeat_interleave split merge gather gather_mdi scatter_reduce
    scatter_reduce_mdi row_wise_sum to_boxes from_boxes"""
_SAVINGS = {
    **dict.fromkeys(_LINEAR.split(), Saving(inputs=False, results=False)),
    **dict.fromkeys(("matmul", "linear"), Saving(inputs=True, results=False)),
    "softmax": Saving(inputs=False, results=True),
    "attention": Saving(inputs=True, results=True),
}
_RECOMPUTED = Saving(inputs=True, results=False, intermediates=True)


def _order_of(x: Tensor) -> list[int]:
    """Attention keeps the order in which its operands' heads and positions lie in memory."""
    strides = x.stride()
    order = list(range(len(strides)))
    if len(order) > 2 and 0 < strides[-3] < strides[-2]:
        order[-3], order[-2] = order[-2], order[-3]
    return order


def _gradient_order(program: Program, tensors: Sequence[Tensor], place: int) -> list[int]:
    is_head = program.op == "attention" and place < 3
    return _order_of(tensors[place]) if is_head else list(range(tensors[place].dim()))


def _evaluate(
    text: str,
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    floats: Sequence[float],
    device: torch.device,
) -> Any:
    program = parsed(text)
    return program.run(program.lent(tensors), integers, floats, device)


def _values(result: Any) -> Any:
    return result.values() if isinstance(result, _native.BlksprsTensor) else result


def _attention(
    text: str, tensors: list[Tensor], integers: list[int], floats: list[float]
) -> tuple[Tensor, Tensor]:
    device = tensors[0].device

    def work() -> tuple[Tensor, Tensor]:
        out, log_sum_exp = _evaluate(text, tensors, integers, floats, device)
        return taken(out, _order_of(tensors[0])), taken(log_sum_exp)

    return within(device, work)


def _fake_attention(text: str, tensors: list[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    q, _k, v = tensors[:3]
    shape = (*q.shape[:-1], *v.shape[-1:])
    return (
        torch.empty_permuted(shape, _order_of(q), dtype=q.dtype, device=q.device),
        q.new_empty(q.shape[:-1], dtype=torch.promote_types(q.dtype, torch.float32)),
    )


def _dense(
    text: str, tensors: list[Tensor], integers: list[int], floats: list[float], *_: Any
) -> Tensor:
    device = tensors[0].device
    return within(
        device, lambda: taken(_values(_evaluate(text, tensors, integers, floats, device)))
    )


def _fake_dense(
    text: str, tensors: list[Tensor], integers: Any, floats: Any, shape: Shape, dtype: torch.dtype
) -> Tensor:
    return tensors[0].new_empty(shape, dtype=dtype)


def _parts(result: _native.BlksprsTensor, device: torch.device) -> tuple[_native.Tensor, Tensor]:
    return result.values(), handle_for(result.layout(), device)


def _sparse(
    text: str, tensors: list[Tensor], integers: list[int], floats: list[float], *_: Any
) -> tuple[Tensor, Tensor]:
    device = tensors[0].device

    def work() -> tuple[Tensor, Tensor]:
        values, layout = _parts(_evaluate(text, tensors, integers, floats, device), device)
        return taken(values), layout

    return within(device, work)


def _fake_sparse(
    text: str, tensors: list[Tensor], integers: Any, floats: Any, size: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    blocks = torch.library.get_ctx().new_dynamic_size()
    return tensors[0].new_empty((blocks, size, size), dtype=dtype), _fake_handle()


def _handle(text: str, tensors: list[Tensor], integers: list[int], floats: list[float]) -> Tensor:
    device = parsed(text).device_of(tensors)
    return handle_for(
        within(device, lambda: _evaluate(text, tensors, integers, floats, device)), device
    )


def _fake_handle(*_: Any) -> Tensor:
    return torch.empty(1, dtype=torch.int64, device="cpu")


def _gradients(
    text: str,
    tensors: list[Tensor],
    integers: list[int],
    floats: list[float],
    results: list[Tensor],
    first: Tensor | None,
    second: Tensor | None,
    wanted: list[int],
) -> list[Tensor]:
    program = parsed(text)
    device = tensors[0].device

    def differentiate() -> list[_native.Tensor]:
        inputs = program.lent(tensors, wanted)
        saving = _SAVINGS.get(program.op, _RECOMPUTED)
        known = None if saving.intermediates else [lent(x) for x in results]
        again = _native.retraced(known, lambda: program.run(inputs, integers, floats, device))
        return _native.gradients(
            again if isinstance(again, list) else [_values(again)],
            [None if grad is None else lent(grad) for grad in (first, second)],
            [inputs[place] for place in wanted],
        )

    def work() -> list[Tensor]:
        found = zip(wanted, differentiate(), strict=True)
        return [taken(grad, _gradient_order(program, tensors, place)) for place, grad in found]

    return within(device, work)


def _fake_gradients(text: str, tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    return [
        torch.empty_permuted(
            tensors[place].shape,
            _gradient_order(parsed(text), tensors, place),
            dtype=tensors[place].dtype,
            device=tensors[place].device,
        )
        for place in rest[-1]
    ]


def _is_plain(tensors: Sequence[Tensor | None]) -> bool:
    """Whether PyTorch's dispatcher would do nothing but call our kernel.

    The way there and back costs the host more than the rest of a call, so it is then left out.
    """
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0:
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state():
        return False
    for x in tensors:
        if x is not None and (type(x) not in _PLAIN_TYPES or x.is_meta or x.is_neg()):
            return False
    return not torch._C._autograd._profiler_enabled()


class Op:
    def __init__(
        self, name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]
    ) -> None:
        _library.define(f"{name}({_CALL}{schema}", tags=_TAGS)
        _library.impl(name, untraced(kernel), "CompositeExplicitAutograd")
        torch.library.register_fake(f"blksprs::{name}", fake, lib=_library)
        self.kernel = kernel
        self.registered = getattr(torch.ops.blksprs, name).default


_ATTENTION = Op("attention", ") -> (Tensor, Tensor)", _attention, _fake_attention)
_DENSE = Op("dense", ", SymInt[] shape, ScalarType dtype) -> Tensor", _dense, _fake_dense)
_SPARSE = Op(
    "sparse", ", SymInt block_size, ScalarType dtype) -> (Tensor, Tensor)", _sparse, _fake_sparse
)
_HANDLE = Op("handle", ") -> Tensor", _handle, _fake_handle)
_GRADIENTS = Op(
    "gradients",
    ", Tensor[] results, Tensor? first, Tensor? second, int[] wanted) -> Tensor[]",
    _gradients,
    _fake_gradients,
)


class Blksprs(torch.autograd.Function):
    """The gradients of every op. `register_autograd` would be slow, since they take lists."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[Callable[..., Any], str, Sequence[Any]], *tensors: Tensor
    ) -> Any:
        kernel, text, rest = call
        results = kernel(text, tensors, *rest)
        program = parsed(text)
        saving = _SAVINGS.get(program.op, _RECOMPUTED)
        saved: list[Tensor | None] = list(tensors)
        # A handle must stay itself, where a hook may keep only a copy of what is saved.
        handles = {place: tensors[place] for place in program.handles}
        forms = {}
        for place, x in enumerate(() if saving.inputs else tensors):
            if x.is_floating_point():
                forms[place] = x.shape, x.dtype, x.device
        for place in (*handles, *forms):
            saved[place] = None
        if saving.results:
            saved += results if isinstance(results, tuple) else [results]
        ctx.call = text, rest[0], rest[1], handles, forms
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, first: Tensor | None, second: Tensor | None = None) -> Any:
        text, integers, floats, handles, forms = ctx.call
        needs = ctx.needs_input_grad[1:]
        saved = ctx.saved_tensors
        tensors, results = list(saved[: len(needs)]), saved[len(needs) :]
        for place, handle in handles.items():
            tensors[place] = handle
        for place, (shape, dtype, device) in forms.items():
            tensors[place] = torch.empty((), dtype=dtype, device=device).expand(shape)
        wanted = [place for place, is_needed in enumerate(needs) if is_needed]
        is_plain = not torch.is_grad_enabled() and _is_plain((*tensors, first, second))
        run = _GRADIENTS.kernel if is_plain else _GRADIENTS.registered
        found = iter(run(text, tensors, integers, floats, results, first, second, wanted))
        return None, *[next(found) if is_needed else None for is_needed in needs]


def _recorded(kernel: Callable[..., Any], text: str, tensors: Sequence[Tensor], *rest: Any) -> Any:
    if torch.is_grad_enabled():
        for x in tensors:
            if x.requires_grad:
                return Blksprs.apply((kernel, text, rest), *tensors)  # type: ignore[no-untyped-call]
    return kernel(text, tensors, *rest)


def _register_gradients(op: Any) -> None:
    def with_gradients(keys: Any, *arguments: Any) -> Any:
        def below_autograd(*same: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *same)

        return _recorded(below_autograd, *arguments)

    _library.impl(op, untraced(with_gradients), "Autograd", with_keyset=True)


def _refuse_second_order(*_: Any) -> None:
    raise _native.Error("blksprs_torch: its gradients cannot be differentiated again")


for _op in (_ATTENTION, _DENSE, _SPARSE):
    _register_gradients(_op.registered)
_library.impl(_HANDLE.registered, torch.library.fallthrough_kernel, "Autograd")
torch.library.register_autograd(_GRADIENTS.registered, _refuse_second_order, lib=_library)


def _call(op: Op, step: Step, *rest: Any) -> Any:
    text, tensors, integers, floats = encoded(step)
    if not _is_plain(tensors):
        return op.registered(text, tensors, integers, floats, *rest)
    if op is _HANDLE:
        return op.kernel(text, tensors, integers, floats)
    return _recorded(op.kernel, text, tensors, integers, floats, *rest)


def attend(step: Step) -> tuple[Tensor, Tensor]:
    """The result and the log-sum-exp of a step whose first tensors are q, k and v."""
    results: tuple[Tensor, Tensor] = _call(_ATTENTION, step)
    return results


def dense(step: Step, shape: Shape, dtype: torch.dtype) -> Tensor:
    """A dense result, or the values of a sparse one, on the device of the step's first tensor."""
    result: Tensor = _call(_DENSE, step, shape, dtype)
    return result


def sparse(step: Step, block_size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The values of a sparse result, and the handle of its layout."""
    results: tuple[Tensor, Tensor] = _call(_SPARSE, step, block_size, dtype)
    return results


def handle(step: Step) -> Tensor:
    result: Tensor = _call(_HANDLE, step)
    return result


@untraced
def read(step: Step, device: torch.device | None = None) -> Any:
    """Runs a step that no graph can hold, at once. Any tensors that it gives are on `device`."""
    text, tensors, integers, floats = encoded(step)
    source = parsed(text).device_of(tensors)
    target = device or source

    def work() -> Any:
        result = _evaluate(text, tensors, integers, floats, target)
        if isinstance(result, _native.BlksprsTensor):
            values, layout = _parts(result, target)
            return taken(values), layout
        if isinstance(result, list):
            return [taken(x) for x in result]
        return taken(result) if isinstance(result, _native.Tensor) else result

    return within(source, work if target == source else lambda: within(target, work))
