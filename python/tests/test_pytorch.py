"""The ops among PyTorch's other features."""

import concurrent.futures
import operator

import pytest
import torch
from sparse_cases import Operands
from support import assert_near, assert_same_function, dense_attention, heads, learned
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import blksprs_torch as bs
from blksprs_torch import Pattern


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.all = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "blksprs":
            self.all.append((op, args))
        return op(*args, **(kwargs or {}))


def transposed_heads(length=40, dtype=torch.float64, size=16):
    """As they come from one projection."""
    packed = learned(2, length, 8, size, dtype=dtype)
    return packed, packed.transpose(1, 2).split([4, 2, 2], 1)


def test_opcheck(device):
    _, qkv = transposed_heads(dtype=torch.float32)
    table, o, d = learned(4, 40, dtype=torch.float32), Operands(), learned(2, 14, 22)
    with Calls() as calls:
        pattern = Pattern.window(40, 9)
        out = bs.attention(
            *qkv, pattern, dropout=0.2, score=lambda p: p.score + table[p.head, p.key]
        )
        totals = bs.attention_with_log_sum_exp(*heads(), pattern).log_sum_exp
        rows = bs.to_dense(bs.softmax(bs.matmul(bs.to_sparse(d, o.a), d.mT, o.square)))
        (out.sum() + totals.sum() + rows.square().sum()).backward()
    assert {op.name() for op, _ in calls.all} == {
        f"blksprs::{name}" for name in ("handle", "attention", "dense", "sparse", "gradients")
    }
    for op, args in calls.all:
        learns = op is not torch.ops.blksprs.gradients.default
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda x, learns=learns: x.detach().requires_grad_(learns and x.is_floating_point()),
            args,
        )
        torch.library.opcheck(op, leaves)


def test_gradcheck(device):
    def attend(q, k, v, gate):
        torch.manual_seed(1)
        return bs.attention(
            q, k, v, Pattern.window(6, 3), dropout=0.3, score=lambda p: p.score * gate[p.key]
        )

    assert torch.autograd.gradcheck(attend, [*heads(6, size=2), learned(6)], nondet_tol=1e-12)


def test_a_retained_graph_runs_again_and_a_freed_one_raises(device):
    qkv = heads()
    out = bs.attention(*qkv, Pattern.causal(40)).sum()
    first = torch.autograd.grad(out, qkv, retain_graph=True)
    for a, b in zip(first, torch.autograd.grad(out, qkv), strict=True):
        assert_near(a, b)
    with pytest.raises(RuntimeError, match="second time"):
        out.backward()


def test_changes_in_place_and_second_derivatives_raise(device):
    qkv = heads()
    out = bs.attention(*qkv, Pattern.causal(40))
    (dq,) = torch.autograd.grad(out.sum(), qkv[0], create_graph=True)
    with pytest.raises(bs.Error, match="again"):
        dq.square().sum().backward()
    out.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_autocast(device):
    qkv, pattern = heads(dtype=torch.float32, size=64), Pattern.causal(40)
    weight = bs.BlksprsTensor.randn(bs.Layout.full((32, 64), 16))
    with torch.autocast(device, torch.bfloat16):
        out = bs.attention(*qkv, pattern)
        assert bs.linear(qkv[0], weight).dtype == torch.bfloat16
        assert bs.layer_norm(weight.to(torch.bfloat16)).dtype == torch.float32
        assert bs.attention(*heads(), pattern).dtype == torch.float64
    assert out.dtype == torch.bfloat16
    assert_same_function(out, dense_attention(*qkv, pattern.mask()), qkv)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_repeats_dropout_and_keeps_no_activations(device, use_reentrant):
    packed, _ = transposed_heads()
    made = []

    def block(x):
        x = x * 2
        made.append(torch.multiprocessing.reductions.StorageWeakRef(x.untyped_storage()))
        ids = torch.arange(40) // 9
        return bs.attention(
            *x.transpose(1, 2).split([4, 2, 2], 1), Pattern.segments(ids), dropout=0.3
        ).sin()

    def gradient(run):
        torch.manual_seed(3)
        packed.grad, out = None, run()
        is_freed = made[-1].expired()
        out.sum().backward()
        return packed.grad, is_freed

    expected, is_freed = gradient(lambda: block(packed))
    assert not is_freed
    actual, is_freed = gradient(lambda: checkpoint(block, packed, use_reentrant=use_reentrant))
    assert is_freed
    assert_near(actual, expected)


def test_saved_tensors_may_come_back_as_copies(device):
    qkv, ids = heads(), torch.arange(40) // 9
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x.cpu().clone(), lambda x: x.to(device)
    ):
        out = bs.attention(*qkv, Pattern.segments(ids))
    assert_same_function(out, dense_attention(*qkv, ids[:, None] == ids), qkv)


def test_dropout_follows_pytorchs_seed(device):
    q = torch.zeros(64, 64)

    def kept():
        return bs.attention(q, q, torch.eye(64), Pattern.full(64, 64), dropout=0.25) > 0

    torch.manual_seed(5)
    first, second = kept(), kept()
    torch.manual_seed(5)
    assert torch.equal(first, kept())
    assert not torch.equal(first, second)
    assert first.float().mean().item() == pytest.approx(0.75, abs=0.03)


def test_results_are_ordinary_tensors_in_the_order_of_q(device):
    _, qkv = transposed_heads()
    with torch.inference_mode():
        pattern = Pattern.causal(40)
        assert bs.attention(*qkv, pattern).is_inference()
    out = bs.attention(*qkv, pattern)
    assert out.transpose(1, 2).is_contiguous()
    assert out._base is None
    assert out.untyped_storage().resizable()
    assert out.untyped_storage().nbytes() == out.nbytes
    out.sum().backward()


def test_backward_does_not_run_forward_again_and_nothing_is_copied(gpu):
    _, qkv = transposed_heads(512, torch.bfloat16, 64)
    pattern, grad = Pattern.causal(512), torch.randn_like(qkv[0])

    def step():
        torch.autograd.grad(bs.attention(*qkv, pattern), qkv, grad)

    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    names = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert sum("attention_forward" in name for name in names) == 1
    assert all("attention_" in name or "Memset" in name for name in names), names


def test_threads_share_a_pattern(device):
    pattern, inputs = Pattern.from_mask(torch.rand(40, 40) < 0.5), [heads() for _ in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda qkv: bs.attention(*qkv, pattern & Pattern.causal(40)), inputs)
        )
    for qkv, out in zip(inputs, results, strict=True):
        assert_same_function(out, dense_attention(*qkv, pattern.mask().tril()), qkv)


def test_a_score_compiles_with_the_functions_own_tensors_and_sizes(device):
    def model(packed, gate, ids, strength):
        q, k, v = packed.transpose(1, 2).split([4, 2, 2], 1)
        length = q.shape[2]
        seen = Pattern.from_function(
            (length, length), lambda p: bs.lookup(ids, p.query) >= bs.lookup(ids, p.key)
        )

        def score(p):
            decay = bs.lookup(gate, p.batch, p.query)
            decay -= bs.lookup(gate, p.batch, p.key)
            return strength * torch.tanh(p.score) + decay * decay - (p.query - p.key) / length

        out = bs.attention(
            q,
            k,
            v,
            seen & Pattern.band(length, 9, length // 8),
            score=score,
            scale=2 / q.shape[3] ** 0.5,
        )
        return out.transpose(1, 2).flatten(2).sin()

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for n, length in enumerate([40, 57, 130]):
        inputs = [transposed_heads(length)[0], learned(2, length)]
        ids = torch.randint(3, (length,))
        with torch.compiler.set_stance("fail_on_recompile" if n > 0 else "default"):
            actual = compiled(*inputs, ids, 1.5)
        assert_same_function(actual, model(*inputs, ids, 1.5), inputs)


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"],
)
def test_a_compiled_score_keeps_the_order_of_operands_beside_a_tensor(name):
    combine, three, table = getattr(operator, name), torch.tensor(3), torch.arange(1, 7)

    def attend(qkv):
        def score(p):
            x = bs.lookup(table, p.key)
            return p.score + 0.01 * combine(x, three) - 0.02 * combine(three, x)

        return bs.attention(*qkv, Pattern.full(6, 6), score=score)

    qkv, x = heads(6), table.double()
    bias = 0.01 * combine(x, three).double() - 0.02 * combine(three, x).double()
    expected = dense_attention(*qkv, torch.tensor(True), lambda s: s + bias)
    for call in (attend, torch.compile(attend, fullgraph=True, backend="eager")):
        assert_near(call(qkv), expected)


def test_a_compiled_function_takes_new_patterns_without_compiling_again(device):
    compiled = torch.compile(lambda qkv, pattern: bs.attention(*qkv, pattern) + 1, fullgraph=True)
    qkv = heads()
    for n, pattern in enumerate([Pattern.causal(40), Pattern.segments(torch.arange(40) // 7)]):
        with torch.compiler.set_stance("fail_on_recompile" if n > 0 else "default"):
            assert_same_function(
                compiled(qkv, pattern), dense_attention(*qkv, pattern.mask()) + 1, qkv
            )


def test_selections_sparse_ops_and_checkpoints_compile_together(device):
    o = Operands()

    def block(q, k, v):
        return bs.moba_attention(q, k, v, 8, 2, score=lambda p: p.score * 0.5)

    def model(q, k, v, d):
        rows = bs.matmul(bs.softmax(bs.matmul(d, d.mT, o.square) * 0.5), d)
        return checkpoint(block, q, k, v, use_reentrant=False) + rows.sum()

    inputs = [*heads(), learned(2, 14, 22)]
    assert_same_function(torch.compile(model, fullgraph=True)(*inputs), model(*inputs), inputs)


def test_compiled_dropout_drops_the_same_weights_in_backward(device):
    q, v = torch.zeros(32, 32), torch.eye(32, requires_grad=True)
    attend = torch.compile(
        lambda v: bs.attention(q, q, v, Pattern.causal(32), dropout=0.5), fullgraph=True
    )
    weights, grad = attend(v), torch.randn(32, 32)
    weights.backward(grad)
    assert_near(v.grad, weights.mT @ grad)
    assert not torch.equal(weights, attend(v))


def test_inductors_own_graphs_see_each_new_pattern(gpu):
    attend = torch.compile(
        lambda qkv, pattern: bs.attention(*[x * 1.5 for x in qkv], pattern) + 1,
        mode="reduce-overhead",
    )
    qkv = [x.detach() for x in heads()]
    for width in range(2, 8):
        pattern = Pattern.window(40, width)
        assert_near(
            attend(qkv, pattern), dense_attention(*[x * 1.5 for x in qkv], pattern.mask()) + 1
        )


def test_work_is_ordered_on_the_current_stream(gpu):
    sources, ids = heads(dtype=torch.float32), torch.arange(40) // 9
    bs.attention(*sources, Pattern.segments(ids)).sum().backward()  # compiling would hide a race
    qkv, late_ids = [torch.zeros_like(x) for x in sources], torch.zeros_like(ids)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        for x, source in zip(qkv, sources, strict=True):
            x.copy_(source)
        pattern = Pattern.segments(late_ids.copy_(ids))
        out = bs.attention(*qkv, pattern)
        assert not torch.cuda.current_stream().query()
    elsewhere = bs.attention(*sources, pattern)
    torch.cuda.synchronize()
    for result in (out, elsewhere):
        assert_same_function(result, dense_attention(*sources, ids[:, None] == ids), sources)


def test_memory_is_pytorchs(gpu):
    qkv, pattern = heads(4096, torch.bfloat16, 64), Pattern.causal(4096)
    bs.attention(*qkv, pattern).sum().backward()
    before = torch.cuda.memory_allocated()
    out = bs.attention(*qkv, pattern)
    assert out.nbytes < torch.cuda.memory_allocated() - before < 1.1 * out.nbytes
    del out
    assert torch.cuda.memory_allocated() == before
    huge = qkv[0][:1].expand(1 << 18, -1, -1, -1).detach()
    with pytest.raises(torch.OutOfMemoryError):
        bs.attention(huge, huge, huge, pattern)


def test_a_captured_step_follows_its_inputs_and_drops_anew(gpu):
    qkv, gate, ids = (
        heads(200, torch.bfloat16, 64),
        learned(200, dtype=torch.float32),
        torch.arange(200) // 50,
    )
    grad = torch.randn_like(qkv[0])

    def step():
        pattern = Pattern.segments(ids) & Pattern.causal(200)
        out = bs.attention(*qkv, pattern, score=lambda p: p.score + gate[p.key])
        dropped = bs.attention(*qkv, Pattern.window(200, 40), dropout=0.5)
        return out, *torch.autograd.grad(out, [*qkv, gate], grad), dropped

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        *captured, dropped = step()
    for _ in range(2):
        with torch.no_grad():
            for x in (*qkv, gate):
                x.normal_()
            ids.copy_(torch.randint(3, (200,)))
        graph.replay()
        for actual, expected in zip(captured, step()[:-1], strict=True):
            assert_near(actual, expected, torch.bfloat16)
    first = dropped.clone()
    graph.replay()
    assert not torch.equal(first, dropped)
