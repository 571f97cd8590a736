"""Runs cases in PyTorch, and packs them into the file that recording.hpp describes."""

import math

import safetensors.torch
import torch
from operations import OPERATIONS

TYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "boolean",
}
# Exact in every type, and of a length that divides no row.
USUAL_DY = (1.0, -0.5, 2.0, 0.75, -1.5, 0.25, -1.0, 1.25, 0.5, -2.0, 1.75, -0.25, 1.5)


def is_float(x):
    return torch.is_tensor(x) and x.is_floating_point()


def evaluate(function, arguments, learning, dy):
    """The results, and the gradients of the arguments at the positions `learning`."""
    given = [x.clone() if torch.is_tensor(x) else x for x in arguments]
    leaves = [given[n].requires_grad_() for n in learning]
    results = function(*given)
    results = [results] if torch.is_tensor(results) else list(results)
    if not leaves:
        return results, []
    roots = [y for y in results if y.requires_grad]
    incoming = [dy[torch.arange(y.numel()) % len(dy)].reshape(y.shape).to(y.dtype) for y in roots]
    return results, list(torch.autograd.grad(roots, leaves, incoming, materialize_grads=True))


def identical(first, second):
    def text(tensors):
        return [(x.dtype, x.shape, repr(x.tolist())) for x in tensors]

    return text(first[0] + first[1]) == text(second[0] + second[1])


class Recorder:
    def __init__(self):
        self.family = None
        self.lines = {}
        self.numbers = {}
        self.tensors = []

    def case(self, op, *arguments, match="norm", grad="same", types=0, dy=USUAL_DY, **options):
        """Records PyTorch's results, and the gradients of the floating tensors.

        match, grad  how results and gradients are compared; grad=None records no gradients
        types        if not 0, PyTorch computes in f64, and this many of f64, f32, f16, bf16 replay
        frozen       the positions of tensors that get no gradient
        instead      where we differ on purpose, a function that gives our value
        """
        stored = arguments
        if types:
            stored = [x.bfloat16() if is_float(x) else x for x in arguments]
            arguments = [x.double() if is_float(x) else x for x in stored]
        frozen = options.pop("frozen", ())
        learning = [n for n, x in enumerate(arguments) if grad and is_float(x) and n not in frozen]
        dy = torch.tensor(dy, dtype=torch.float32)
        outcome = evaluate(OPERATIONS[op], arguments, learning, dy)
        instead = options.pop("instead", None)
        assert not options, options
        if instead:
            ours = evaluate(instead, arguments, learning, dy)
            assert not identical(ours, outcome), f"PyTorch no longer differs in {op}{arguments}"
            outcome = ours
        rules = [match, match if grad in ("same", None) else grad, str(types), self.word(dy)]
        self.add(op, rules, stored, learning, *outcome)

    def error(self, op, *arguments, in_pytorch_too=True):
        """Records that we throw."""
        try:
            evaluate(OPERATIONS[op], arguments, [], None)
            raised = False
        except (RuntimeError, IndexError, ValueError, TypeError):
            raised = True
        assert raised == in_pytorch_too, f"{op}{arguments}"
        self.add(op, ["error", "error", "0", "-"], arguments, [], [], [])

    def add(self, op, rules, arguments, learning, results, gradients):
        words = [op, *rules]
        words += [self.word(x) + "'" * (n in learning) for n, x in enumerate(arguments)]
        words += [">", *map(self.word, results), ">", *map(self.word, gradients)]
        self.lines.setdefault(self.family, []).append(" ".join(words))

    def word(self, x):
        if x is None:
            return "-"
        if not torch.is_tensor(x):
            return repr(int(x) if isinstance(x, bool) else x)
        x = x.detach()
        if is_float(x):
            x = x.masked_fill(x.isnan(), math.nan)
        key = (x.dtype, x.shape, repr(x.tolist()))
        if key not in self.numbers:
            self.numbers[key] = len(self.tensors)
            self.tensors.append(x)
        return f"@{self.numbers[key]}"

    def save(self, path):
        pools = {
            name: torch.cat([x.flatten() for x in self.tensors if x.dtype == dtype])
            for dtype, name in TYPE_NAMES.items()
        }
        shapes = (" ".join([TYPE_NAMES[x.dtype], *map(str, x.shape)]) for x in self.tensors)
        count = sum(map(len, self.lines.values()))
        metadata = {"pytorch": torch.__version__, "count": str(count), "tensors": ";".join(shapes)}
        metadata |= {f"cases.{family}": ";".join(lines) for family, lines in self.lines.items()}
        safetensors.torch.save_file(pools, path, metadata)
        print(f"{count} cases from PyTorch {torch.__version__}, {path.stat().st_size} bytes")
