import pytest
import torch
from support import (
    assert_near,
    assert_same_function,
    dense_attention,
    heads,
    learned,
    places,
    products,
    weighted,
    weights_of,
)
from torch.nn import functional

import blksprs_torch as bs
from blksprs_torch import Layout, Pattern


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_attention_is_its_definition(device, dtype):
    qkv = heads(200, dtype, 64)
    pattern = Pattern.window(200, 30) | Pattern.prefix(200, 4)
    assert_same_function(bs.attention(*qkv, pattern), dense_attention(*qkv, pattern.mask()), qkv)


@pytest.mark.parametrize("shape", [(9, 8), (3, 9, 8), (2, 1, 3, 9, 8), (0, 3, 9, 8), (2, 3, 0, 8)])
def test_any_rank_and_empty_extents(device, shape):
    qkv = [learned(*shape) for _ in range(3)]
    expected = functional.scaled_dot_product_attention(*[x[None] for x in qkv], is_causal=True)[0]
    assert_same_function(bs.attention(*qkv, Pattern.causal(shape[-2])), expected, qkv)


def options_and_changes():
    i, j = places(40)
    bias, slopes, table = learned(2, 1, 40, 40), learned(4), learned(7, 16)
    sparse = bs.BlksprsTensor.randn(
        Layout.random((40, 40), 2, 16, 0), dtype=torch.float64, requires_grad=True
    )
    rows = table[(i - j).clamp(-3, 3) + 3]
    relative = bs.RelativeEmbeddings(table, [bs.Relation(j, j, -3, 3)])
    return {
        "scale": ({"scale": -0.4}, lambda s, q: s * -1.6, []),
        "bias": ({"bias": bias}, lambda s, q: s + bias, [bias]),
        "sparse bias": ({"bias": sparse}, lambda s, q: s + bs.to_dense(sparse), [sparse.values()]),
        "alibi": (
            {"alibi_slopes": slopes},
            lambda s, q: s - slopes[:, None, None] * (i - j).abs(),
            [slopes],
        ),
        "soft cap": ({"soft_cap": 2}, lambda s, q: 2 * (s / 2).tanh(), []),
        "relative": (
            {"relative": relative},
            lambda s, q: s + (q[..., None, :] * rows).sum(-1),
            [table],
        ),
    }


@pytest.mark.parametrize("name", ["scale", "bias", "sparse bias", "alibi", "soft cap", "relative"])
def test_each_option_changes_the_scores_and_learns(device, name):
    options, change, tables = options_and_changes()[name]
    qkv, pattern = heads(), Pattern.causal(40)
    expected = dense_attention(*qkv, pattern.mask(), lambda scores: change(scores, qkv[0]))
    assert_same_function(bs.attention(*qkv, pattern, **options), expected, qkv + tables)


def test_masks_sinks_and_attention_without_a_softmax(device):
    q, k, v = qkv = heads()
    causal, window = Pattern.causal(40), Pattern.window(40, 5)
    hidden = bs.hidden_mask(window, Layout.full((40, 40), 16), device)
    assert_same_function(
        bs.attention(*qkv, causal, masked_out=hidden), dense_attention(*qkv, window.mask()), qkv
    )

    visible, sinks = causal.mask().to(device), learned(4)
    scores = products(q, k).masked_fill(~visible, -torch.inf)
    beside = torch.cat([scores, sinks[:, None, None].expand(2, 4, 40, 1)], -1).softmax(-1)
    assert_same_function(
        bs.attention(*qkv, causal, sinks=sinks), weighted(beside[..., :-1], v), [*qkv, sinks]
    )

    out = bs.attention(*qkv, causal, score=lambda p: bs.sigmoid(p.score), softmax=False)
    assert_same_function(out, weighted(scores.sigmoid(), v), qkv)


def test_gradients_flow_through_the_log_sum_exp_and_the_weights(device):
    q, k, _ = qkv = heads()
    pattern = Pattern.causal(40)
    out, totals = bs.attention_with_log_sum_exp(*qkv, pattern)
    expected = products(q, k).masked_fill(~pattern.mask().to(device), -torch.inf).logsumexp(-1)
    assert_same_function(totals, expected, [q, k])
    assert_same_function(
        out * totals[..., None], dense_attention(*qkv, pattern.mask()) * expected[..., None], qkv
    )
    weights = bs.to_dense(bs.attention_weights(q, k, pattern, scale=0.5))
    assert_same_function(weights, weights_of(products(q, k, 0.5), pattern.mask()), [q, k])


def test_sparse_operands(device):
    layout = Layout.from_grid(torch.rand(2, 3, 2) < 0.7, 16)
    qkv = [
        bs.BlksprsTensor.randn(layout, dtype=torch.float64, requires_grad=True) for _ in range(3)
    ]
    out = bs.attention(*qkv, Pattern.causal(48))
    assert out.layout == Layout.product(Pattern.causal(48).layout(16), layout)
    expected = dense_attention(*map(bs.to_dense, qkv), Pattern.causal(48).mask())
    assert_same_function(bs.to_dense(out), expected, [x.values() for x in qkv])


def test_a_score_computes_what_the_same_function_does_on_tensors(device):
    gate, table, temperature = learned(2, 40), learned(4, 9), learned()

    def score(p, ops):
        distance = p.position - p.key
        bucket = ops.clamp(distance // 3 % 11, 0, 8)
        x = temperature * p.score + gate[p.batch, p.query] - gate[p.batch, p.key]
        x = ops.where((distance > 2) & ~(p.head == 1) | (p.key <= 1), ops.tanh(x) * 3, -x / 2)
        for _ in range(3):  # each of these uses the last one twice
            x = x + ops.sin(x)
        return 1 - x + table[p.head, bucket] ** 2 + ops.sqrt(abs(distance).to(torch.float64) + 1)

    qkv, pattern = heads(), Pattern.causal(40)
    i, j = places(40)
    batch, head = torch.arange(2).view(2, 1, 1, 1), torch.arange(4).view(4, 1, 1)
    expected = dense_attention(
        *qkv, pattern.mask(), lambda s: score(bs.AttentionPair(s, batch, head, i, j, i), torch)
    )
    for ops in (bs, torch):
        out = bs.attention(*qkv, pattern, score=lambda p, ops=ops: score(p, ops))
        assert_same_function(out, expected, [*qkv, gate, table, temperature])


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "exp",
        "log",
        "sqrt",
        "rsqrt",
        "sin",
        "cos",
        "tanh",
        "sigmoid",
        "relu",
        "gelu",
        "gelu_tanh",
        "silu",
    ],
)  # noqa: SIM905
def test_each_function_means_the_same_for_expressions_and_tensors(name):
    function, qkv, pattern = getattr(bs, name), heads(8), Pattern.causal(8)
    out = bs.attention(*qkv, pattern, score=lambda p: function(p.score * p.score + 0.5))
    assert_same_function(
        out, dense_attention(*qkv, pattern.mask(), lambda s: function(s * s + 0.5)), qkv
    )


def test_choosing_blocks_and_moba(device):
    q, k, v = qkv = heads(48)
    means = k.unflatten(2, (6, 8)).mean(3)
    i, j = places(48)
    earlier = torch.arange(6) < i // 8
    scores = products(q, means).masked_fill(~earlier, -torch.inf)
    best = scores.topk(2)
    expected = torch.where(best.values > -torch.inf, best.indices, 9).sort().values
    chosen = bs.choose_blocks(q, means, Pattern.from_mask(earlier), 2)
    assert torch.equal(chosen, expected.masked_fill(expected == 9, -1).int())
    assert bs.choose_blocks(q, means, Pattern.full(48, 6), 2, by_group=True).shape == (2, 2, 48, 2)

    visible = (chosen[..., None, :] == j[:, None] // 8).any(-1) | (i // 8 == j // 8) & (j <= i)
    assert_same_function(bs.moba_attention(*qkv, 8, 3), dense_attention(q, k, v, visible), qkv)


@pytest.mark.parametrize("dilation", [(), (2, 1)])
def test_boxes_only_reorder_a_neighborhood(device, dilation):
    qkv, grid, options = heads(70), (7, 10), {"box": (2, 4), "dilation": dilation}
    ordered = [bs.to_boxes(x, grid, **options) for x in qkv]
    out = bs.from_boxes(
        bs.attention(*ordered, Pattern.neighborhood(grid, (3, 5), **options)), grid, **options
    )
    visible = Pattern.neighborhood(grid, (3, 5), dilation=dilation).mask()
    assert_same_function(out, dense_attention(*qkv, visible), qkv)


def test_alibi_slopes(device):
    assert_near(bs.alibi_slopes(4), 2 ** -(2 * torch.arange(1.0, 5)))


def test_errors_are_exceptions_and_leave_the_library_usable(device):
    q, k, v = qkv = heads()
    pattern = Pattern.causal(40)
    with pytest.raises(bs.Error, match=r"attention: .*41"):
        bs.attention(*qkv, Pattern.causal(41))
    with pytest.raises(bs.Error, match="f32"):
        bs.attention(q, k.float(), v, pattern)
    with pytest.raises(TypeError, match="Pattern"):
        bs.attention(*qkv, None)
    with pytest.raises(TypeError, match="dropuot"):
        bs.attention(*qkv, pattern, dropuot=0.1)
    with pytest.raises(TypeError, match="return nothing"):
        bs.attention(*qkv, pattern, score=lambda p: None)
    with pytest.raises(bs.Error, match="table"):
        bs.attention(*qkv, pattern, score=lambda p: sum([p.score] * 5000))
    with pytest.raises(bs.Error, match="one index for each axis"):
        bs.attention(*qkv, pattern, score=lambda p: p.score + torch.ones(3))
    with pytest.raises(TypeError, match="each operand"):
        bs.attention(*qkv, pattern, score=lambda p: p.score + [1])  # noqa: RUF005
    with pytest.raises(ZeroDivisionError):
        bs.attention(*qkv, pattern, score=lambda p: 1 / 0)
    with pytest.raises(bs.Error, match="lookup"):
        bs.attention(*qkv, pattern, score=lambda p: bs.lookup(torch.zeros(3), p.key))
        bs.synchronize(device)
    assert_near(bs.attention(*qkv, pattern), dense_attention(*qkv, pattern.mask()))


def test_a_bad_index_on_the_gpu_is_raised_by_a_later_call(gpu):
    Pattern.selected(torch.full((8, 1), 5), 4, 8)
    torch.cuda.synchronize()
    with pytest.raises(bs.Error, match="selected"):
        bs.attention(*heads(8), Pattern.causal(8))
