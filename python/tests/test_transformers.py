import os

import pytest
import torch
from support import assert_near

import blksprs_torch as bs

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "initializer_range": 0.2,
}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"}
KINDS = {
    "llama": ("sdpa", {}),
    "mistral": ("sdpa", {"sliding_window": 5}),
    "gemma2": (
        "eager",
        {"sliding_window": 5, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    ),
    "gpt_oss": ("eager", {"sliding_window": 5, **EXPERTS}),
}


def model_of(kind, attention, auto=transformers.AutoModelForCausalLM, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(sizes or SIZES | KINDS[kind][1]))
    return auto.from_config(config, attn_implementation=attention).eval()


def batch():
    """The second sequence is padded on the left."""
    mask = (torch.arange(20) >= torch.tensor([[0], [6]])).long()
    return {"input_ids": torch.randint(1, 50, (2, 20)) * mask, "attention_mask": mask}


def assert_same_model(ours, theirs, real=slice(None), bound=1e-4, **inputs):
    """Errors grow from layer to layer, so the bound is five times that of one op."""

    def results(model):
        output = model(**inputs)[0][real]
        probe = torch.arange(output.numel()).view(output.shape).sin()
        return output, *torch.autograd.grad(
            (output * probe).sum(), list(model.parameters()), materialize_grads=True
        )

    actual, expected = results(ours), results(theirs)
    assert (actual[0] - expected[0]).abs().max() <= bound * expected[0].abs().max()
    largest = max(x.abs().max() for x in expected[1:])
    for a, b in zip(actual[1:], expected[1:], strict=True):
        assert (a - b).abs().max() <= bound * max(b.abs().max(), 1e-3 * largest)


@pytest.mark.parametrize("kind", KINDS)
def test_logits_and_gradients_match_with_padding_and_packing(device, kind):
    ours, theirs = model_of(kind, "blksprs"), model_of(kind, KINDS[kind][0])
    if kind == "gpt_oss":  # the terms of its router's gradient cancel, which leaves their rounding
        ours, theirs = ours.double(), theirs.double()
    inputs = batch()
    assert_same_model(ours, theirs, input_ids=inputs["input_ids"])
    assert_same_model(ours, theirs, inputs["attention_mask"].bool(), **inputs)
    positions = torch.arange(20).expand(2, 20) % 8
    assert_same_model(
        ours, theirs, input_ids=inputs["input_ids"], position_ids=positions, use_cache=False
    )


def test_packed_documents_do_not_see_each_other(device):
    model, ids = model_of("llama", "blksprs"), batch()["input_ids"][:1]
    positions, ends = torch.arange(20)[None] % 12, torch.tensor([0, 12, 20], dtype=torch.int32)
    alone = model(ids[:, 12:]).logits
    for packing in ({"use_cache": False}, {"cu_seq_lens_q": ends, "cu_seq_lens_k": ends}):
        assert_near(model(ids, position_ids=positions, **packing).logits[:, 12:], alone)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_matches(device, kind, cache):
    inputs = batch() | {
        "max_new_tokens": 8,
        "do_sample": False,
        "cache_implementation": cache,
        "disable_compile": True,
    }
    assert torch.equal(
        model_of(kind, "blksprs").generate(**inputs), model_of(kind, "sdpa").generate(**inputs)
    )


def test_generate_matches_when_transformers_compiles_it(gpu):
    inputs = batch() | {"max_new_tokens": 8, "do_sample": False}
    torch.set_default_device(None)
    ours, theirs = (model_of("llama", name).cuda() for name in ("blksprs", "sdpa"))
    assert torch.equal(
        ours.generate(**inputs, cache_implementation="static"), theirs.generate(**inputs)
    )


def test_encoders_cross_attention_and_position_biases(device):
    inputs = batch()
    real = inputs["attention_mask"].bool()
    # In float64, since the gradient of its key bias is zero but for rounding.
    bert = [
        model_of("bert", name, transformers.AutoModel, **SIZES).double()
        for name in ("blksprs", "sdpa")
    ]
    assert_same_model(*bert, real, **inputs)
    sizes = {
        "vocab_size": 50,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 1,
        "num_heads": 4,
    }
    t5 = [model_of("t5", name, transformers.AutoModel, **sizes) for name in ("blksprs", "eager")]
    assert_same_model(*t5, **inputs, decoder_input_ids=inputs["input_ids"][:, -7:])


def test_the_user_gives_a_pattern_and_a_score(device):
    ours, theirs = model_of("llama", "blksprs"), model_of("llama", "sdpa")
    slopes, ids = bs.alibi_slopes(4), batch()["input_ids"][:1]
    bs.configure_attention(
        ours,
        pattern=lambda length: bs.Pattern.window(length, 4) | bs.Pattern.prefix(length, 2),
        score=lambda p: p.score - slopes[p.head] * (p.position - p.key),
    )
    distance = torch.arange(20)[:, None] - torch.arange(20)
    seen = (distance >= 0) & ((distance < 4) | (torch.arange(20) < 2))
    bias = torch.where(seen, -slopes[:, None, None] * distance, -torch.inf)[None]
    expected = theirs(ids, attention_mask=bias).logits
    assert_near(ours(ids).logits, expected)
    assert_near(model_of("llama", "blksprs")(ids, attention_mask=bias).logits, expected)
    cache = ours(ids[:, :17]).past_key_values
    assert_near(ours(ids[:, 17:], past_key_values=cache).logits, expected[:, 17:])
    with pytest.raises(bs.Error, match="DynamicCache"):
        ours.generate(ids, max_new_tokens=2, cache_implementation="static", disable_compile=True)


def test_a_model_compiles_whole_and_checkpoints():
    model, inputs = model_of("mistral", "blksprs"), batch() | {"use_cache": False}
    bs.configure_attention(model, pattern=lambda length: bs.Pattern.prefix(length, 1).logical_not())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_model(compiled, model, **inputs)
    saving = model_of("llama", "blksprs").train()
    saving.gradient_checkpointing_enable()
    assert_same_model(saving, model_of("llama", "sdpa"), inputs["attention_mask"].bool(), **inputs)


def test_what_it_cannot_honour_is_an_error():
    ids = batch()["input_ids"]
    with pytest.raises(bs.Error, match="output_attentions"):
        model_of("llama", "blksprs")(ids, output_attentions=True)
    with pytest.raises(bs.Error, match="loaded with"):
        bs.configure_attention(model_of("llama", "sdpa"), score=lambda p: p.score)
    bloom = model_of("bloom", "blksprs", vocab_size=50, hidden_size=16, n_layer=1, n_head=2)
    with pytest.raises(bs.Error, match="mask itself"):
        bloom(ids)
    with pytest.raises(bs.Error, match="no outside attention"):
        bs.configure_attention(bloom, score=lambda p: p.score)


@pytest.mark.skipif("BLKSPRS_SMOLLM2" not in os.environ, reason="BLKSPRS_SMOLLM2 names no folder")
def test_smollm2_matches_sdpa(device):
    folder = os.environ["BLKSPRS_SMOLLM2"]
    load = transformers.AutoModelForCausalLM.from_pretrained
    ours, theirs = (
        load(folder, attn_implementation=name, dtype=torch.float32).to(device)
        for name in ("blksprs", "sdpa")
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = [
        "The capital of France is",
        "Sparse attention lets each token look at only a few of the",
    ]
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to(device)
    assert_same_model(ours, theirs, inputs["attention_mask"].bool(), **inputs)
    settings = {"max_new_tokens": 8, "do_sample": False}
    assert torch.equal(ours.generate(**inputs, **settings), theirs.generate(**inputs, **settings))
