import pytest
import torch
import torch._functorch.config

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# The comparisons run backward twice.
torch._functorch.config.donated_buffer = False


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """Each test runs with this as PyTorch's default device."""
    torch.set_default_device(request.param)
    yield request.param
    torch.set_default_device(None)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.set_default_device("cuda")
    yield
    torch.set_default_device(None)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
