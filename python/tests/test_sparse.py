import pytest
import torch
from sparse_cases import CASES, Operands
from support import assert_near, assert_same_function, learned

import blksprs_torch as bs
from blksprs_torch import Layout, _handles


def run(case, o, sources):
    result = case(o, bs.to_sparse(sources[0], o.a), bs.to_sparse(sources[1], o.b), sources[2])
    return bs.to_dense(result) if isinstance(result, bs.BlksprsTensor) else result


def check(name, call):
    o, sources = Operands(), [learned(2, 14, 22) for _ in range(3)]
    ours, definition = CASES[name]
    expected = definition(o, sources[0] * o.in_a, sources[1] * o.in_b, sources[2])
    unused = 0 * sum(x.sum() for x in sources)
    assert_same_function(call(ours, o, sources) + unused, expected + unused, sources)


@pytest.mark.parametrize("name", CASES)
def test_each_op_is_its_definition(device, name):
    check(name, run)


@pytest.mark.parametrize("name", CASES)
def test_each_op_compiles_whole(name):
    check(name, torch.compile(run, fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize("name", CASES)
def test_each_sparse_result_has_its_true_shape_and_zero_padding(name):
    o, d = Operands(), learned(2, 14, 22)
    result = CASES[name][0](o, bs.to_sparse(d, o.a), bs.to_sparse(d, o.b), d)
    if isinstance(result, bs.BlksprsTensor):
        assert result.shape == _handles.entry_of(result.layout._handle).value.shape
        assert torch.equal(
            result.values(), bs.to_sparse(bs.to_dense(result), result.layout).values()
        )
    else:
        assert isinstance(result, torch.Tensor)


@pytest.mark.parametrize("rows", [14, 16])
def test_a_module_sees_the_real_rows_of_stored_block_rows(device, rows):
    present = torch.tensor([[1, 0], [0, 0], [1, 1], [0, 1]]).expand(2, 4, 2)
    layout, d = Layout.from_grid(present, 4, (2, rows, 8)), learned(2, rows, 8)
    seen = []
    result = bs.apply_row_wise(
        bs.to_sparse(d, layout), lambda x: seen.append(x.shape) or x.cumsum(-1)
    )
    stored = bs.Pattern(layout).mask().to(device)
    assert seen == [(1, 2 * (rows - 4), 8)]
    assert_same_function(bs.to_dense(result), (d * stored).cumsum(-1) * stored, [d])


def test_a_parameter_learns_and_its_padding_stays_zero(device):
    weight = bs.BlksprsTensor.randn(Layout.full((6, 6), 4), requires_grad=True)
    x = torch.randn(5, 6)
    bs.linear(x, weight).sum().backward()
    assert_near(bs.to_dense(weight.grad), x.sum(0).expand(6, 6))
    assert weight.values().grad.count_nonzero() == 36


def test_bsr_goes_both_ways(device):
    dense = torch.randn(8, 12) * (torch.rand(2, 1, 3, 1) < 0.6).expand(2, 4, 3, 4).reshape(8, 12)
    x = bs.from_bsr(dense.to_sparse_bsr((4, 4)))
    assert torch.equal(bs.to_dense(x), dense)
    assert torch.equal(bs.to_bsr(x).to_dense(), dense)


def test_masks_hide_what_their_layouts_cover_too_much(device):
    lengths = torch.tensor([7, 3])
    seen = bs.Pattern.window(7, 2) & bs.Pattern.padded(lengths, 7)
    covered = bs.Pattern(Layout.window(lengths, 2, 4)).mask()
    assert torch.equal(bs.to_dense(bs.window_mask(lengths, 2, 4)).cpu(), covered & ~seen.mask())
    assert bs.causal_mask(lengths, 4).device.type == device


def test_operators_keep_their_order_beside_a_tensor():
    def both_ways(x, d):
        return [x @ d, d @ x, *[bs.to_dense(y) for y in (x - d, d - x, x / d, d / x)]]

    a, d = torch.randn(2, 8, 8).double()
    for call in (both_ways, torch.compile(both_ways, backend="eager")):
        results = call(bs.to_sparse(a, Layout.full((8, 8), 4)), d)
        for actual, expected in zip(
            results, [a @ d, d @ a, a - d, d - a, a / d, d / a], strict=True
        ):
            assert_near(actual, expected)


def test_linear_ops_save_no_values():
    x, saved = learned(2, 14, 22), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        y = bs.to_dense(bs.split(bs.transpose(bs.to_sparse(x, Operands().a)), 2))
    assert y.requires_grad
    assert not saved


def test_bad_arguments_raise(device):
    o = Operands()
    x = bs.BlksprsTensor.randn(o.a)
    for call, message in [
        (lambda: bs.BlksprsTensor(o.a, x.values()[1:]), "values"),
        (lambda: x @ x, "inner extents"),
        (lambda: bs.split(x, 0), "parts"),
        (lambda: bs.split(x, 3), "divide"),
        (lambda: bs.to_dense_row_striped(x), "full or empty"),
        (lambda: bs.gather(x, 0, o.index), "indices"),
        (lambda: bs.row_wise_add(x, torch.zeros(22)), "column"),
    ]:
        with pytest.raises(bs.Error, match=message):
            call()
