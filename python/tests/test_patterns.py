import copy
import gc
import pickle
import xml.etree.ElementTree

import pytest
import torch
from support import places

import blksprs_torch as bs
from blksprs_torch import Layout, Pattern, _handles

N = 24


def cases():
    i, j = places(N)
    ids = torch.arange(N) // 7
    flags = ids == 1
    blocks = torch.randint(-1, 6, (N, 2))
    mask = torch.rand(N, N) < 0.5
    grid = torch.rand(3, 3) < 0.5
    start = lambda x, extent, window: (x - window // 2).clamp(0, extent - window)  # noqa: E731
    near = lambda a, b, extent: (b >= start(a, extent, 3)) & (b < start(a, extent, 3) + 3)  # noqa: E731
    return [
        (Pattern.full(N, 5), torch.ones(N, 5) > 0),
        (Pattern.causal(N), j <= i),
        (Pattern.causal(4, N), (j <= i)[-4:]),
        (Pattern.window(N, 5), (j <= i) & (i - j < 5)),
        (Pattern.band(N, 2, 3), (j >= i - 2) & (j <= i + 3)),
        (Pattern.dilated_window(N, 3, 4), (j <= i) & (i - j <= 8) & ((i - j) % 4 == 0)),
        (Pattern.dilated_band(N, 1, 2, 3), (j >= i - 3) & (j <= i + 6) & ((i - j) % 3 == 0)),
        (Pattern.prefix(N, 3), (j < 3).expand(N, N)),
        (Pattern.prefix(N, torch.tensor([3])), (j < 3).expand(1, N, N)),
        (Pattern.global_(flags), flags[i] | flags[j]),
        (Pattern.segments(ids), ids[i] == ids[j]),
        (Pattern.documents([7, 7, 7, 3]), ids[i] == ids[j]),
        (Pattern.padded(torch.tensor([9]), N), ((i < 9) & (j < 9))[None]),
        (Pattern.padded(torch.tensor([9]), torch.tensor([4]), N, N), ((i < 9) & (j < 4))[None]),
        (Pattern.from_mask(mask), mask),
        (Pattern.from_function((N, N), lambda p: ids[p.query] > p.key % 3), ids[i] > j % 3),
        (Pattern.from_predicate(N, N, lambda a, b: a == 2 * b), i == 2 * j),
        (Pattern.selected(blocks, 4, N), (blocks[:, None] == j[:, None] // 4).any(-1)),
        (Pattern.neighborhood((4, 6), (3, 3)), near(i // 6, j // 6, 4) & near(i % 6, j % 6, 6)),
        (Pattern(Layout.from_grid(grid, 8)), grid[i // 8, j // 8]),
        (Layout.from_grid(grid, 8) & Pattern.causal(N), grid[i // 8, j // 8] & (j <= i)),
        (~Pattern.causal(N) | Pattern.from_mask(mask), (j > i) | mask),
        (Pattern.from_mask(mask).last_queries(3), mask[-3:]),
    ]


def test_every_pattern_shows_its_pairs(device):
    for pattern, visible in cases():
        assert pattern.shape == visible.shape
        assert torch.equal(pattern.mask(), visible.cpu())
    assert Pattern.random_blocks(N, 2, 8, seed=1).layout(8).grid().sum(-1).tolist() == [2, 2, 2]


def test_layouts_have_the_shapes_and_blocks_of_their_definitions(device):
    a, b = torch.rand(2, 3, 4) < 0.5, torch.rand(4, 5) < 0.5
    x, y = Layout.from_grid(a, 4), Layout.from_grid(b, 4)
    rows, cols = a.any(-1, keepdim=True), b.any(0)
    scores = torch.randn(3, 4)
    lengths = torch.tensor([9, 4])
    i, j = places(3)
    for layout, grid in [
        (x, a),
        (Layout.from_grid(a, 4, (2, 10, 13)), a),
        (Layout.full((5, 9), 4), torch.ones(2, 3) > 0),
        (Layout.from_blocks((2, 12, 16), 4, a.nonzero()), a),
        (Layout.from_blocks((16, 20), 4, b.nonzero().tolist()), b),
        (Layout.from_blocks((8, 8), 4, []), torch.zeros(2, 2) > 0),
        (Layout.top_k(scores, 1, 4), scores == scores.amax(-1, keepdim=True)),
        (Layout.nonzero(a.float(), 1), a),
        (Layout.adaption(x, 2), a.repeat_interleave(2, 1).repeat_interleave(2, 2)),
        (Layout.product(x, y), a.float() @ b.float() > 0),
        (Layout.product_fast(x, y), rows & cols),
        (Layout.product_outer(x, y), rows | cols),
        (Layout.causal(lengths, 4), (j <= i) & (4 * i < lengths[:, None, None])),
        (Layout.window(lengths[:1], 2, 4), ((j <= i) & (i - j < 2))[None]),
        (x.transposed(), a.mT),
        (x.reshape((-1, 1, 12, 16)), a[:, None]),
        (x & Layout.from_grid(a[0], 4), a & a[0]),
        (Layout.from_grid(a[0], 4) | x, a | a[0]),
    ]:
        assert torch.equal(layout.grid(), grid.cpu())
        assert layout.shape == _handles.entry_of(layout._handle).value.shape
        assert layout.block_count == grid.sum()
    assert torch.equal(x.coordinates(device), a.nonzero())
    assert x.density == pytest.approx(a.float().mean().item())
    assert Layout.random((8, 16), 3, 4, seed=2).block_count == 6
    assert x == Layout.from_grid(a.clone(), 4) != y


def test_a_pattern_keeps_the_values_that_it_was_made_from(device):
    ids, flags = torch.arange(N) // 7, torch.rand(N, N) < 0.5

    def made(ids, flags):
        return [
            Pattern.segments(ids),
            Pattern.from_function((N, N), lambda p: ids[p.query] == ids[p.key]),
            Pattern.selected(ids[:, None], 4, N),
            Pattern.padded(ids[-1:], N),
            Pattern.prefix(N, ids[-1:]),
            Pattern.global_(flags[0]),
            Pattern.from_mask(flags),
            Pattern(Layout.from_grid(flags, 1)),
        ]

    patterns, expected = made(ids, flags), made(ids.clone(), flags.clone())
    ids.zero_()
    flags.zero_()
    for pattern, twin in zip(patterns, expected, strict=True):
        assert torch.equal(pattern.mask(), twin.mask())


def test_pictures_show_in_notebooks_and_as_text(tmp_path):
    for drawn in (Pattern.window(64, 8), Layout.random((64, 64), 2, 16, seed=0)):
        assert xml.etree.ElementTree.fromstring(drawn._repr_svg_()).tag.endswith("svg")
        bs.save_svg(tmp_path / "picture.svg", drawn)
        assert (tmp_path / "picture.svg").read_text() == drawn._repr_svg_()
        assert "64" in repr(drawn)


def test_models_that_hold_them_can_be_copied():
    layout, pattern = Layout.random((2, 30, 64), 2, 16, seed=0), Pattern.causal(8)
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert copy.deepcopy([pattern])[0] is pattern
    with pytest.raises(TypeError, match="make it again"):
        pickle.dumps(pattern)


def test_a_dropped_pattern_is_freed():
    pattern = Pattern.from_mask(torch.rand(N, N) < 0.5)
    stale = pattern._handle.clone()
    assert _handles.entry_of(stale).value.shape == (N, N)
    del pattern
    gc.collect()
    with pytest.raises(bs.Error, match="is gone"):
        _handles.entry_of(stale)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Pattern.window(8, 0), bs.Error, "width"),
        (lambda: Pattern.causal(8) & Pattern.causal(9), bs.Error, "9"),
        (lambda: Pattern.segments(torch.zeros(4, dtype=torch.int16)), bs.Error, "int16"),
        (lambda: Pattern.from_function((4, 4), lambda p: p.score > 0), bs.Error, "score"),
        (
            lambda: Pattern.from_function((4, 4), lambda p: p.key < 2 and p.query < 2),
            TypeError,
            "where",
        ),
        (lambda: Pattern.causal("8"), TypeError, "str"),
        (lambda: Layout.full((8, 8), 3), bs.Error, "block size"),
        (lambda: Layout.from_blocks((8, 8), 4, [[1]]), bs.Error, "two or three"),
    ],
)
def test_bad_arguments_raise(make, kind, message):
    with pytest.raises(kind, match=message):
        make()
