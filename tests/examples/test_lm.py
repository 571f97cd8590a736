"""blksprs-lm against transformers: on small random models, and on the folder in BLKSPRS_SMOLLM2.

BLKSPRS_LM names the program in a build folder. It runs on CUDA if that build and PyTorch have it.
"""

import json
import math
import os
import pathlib
import signal
import subprocess

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

PROGRAM = pathlib.Path(os.environ["BLKSPRS_LM"])
REAL = os.environ.get("BLKSPRS_SMOLLM2")
TEXT = (pathlib.Path(__file__).parents[2] / "LICENSE").read_text()
PROMPT = "Permission is hereby granted, größer 東京"
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
GROUPED = SIZES | {"intermediate_size": 40, "num_key_value_heads": 2}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 32}
CONFIGS = {
    "llama3": lambda: transformers.LlamaConfig(
        **GROUPED,
        tie_word_embeddings=True,
        rope_parameters=SCALED
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ),
    "biased": lambda: transformers.LlamaConfig(
        **GROUPED,
        attention_bias=True,
        mlp_bias=True,
        head_dim=24,
        hidden_act="gelu",
        rope_parameters={"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0},
    ),
    "qwen2": lambda: transformers.Qwen2Config(
        **GROUPED, rope_parameters=SCALED | {"rope_type": "yarn"}
    ),
    "qwen3": lambda: transformers.Qwen3Config(**GROUPED, head_dim=16, rms_norm_eps=0.01),
    "gpt2": lambda: transformers.GPT2Config(**SIZES, n_inner=48),
}


@pytest.fixture(scope="module")
def tokenizer():
    own = tokenizers.ByteLevelBPETokenizer()
    own.train_from_iterator([TEXT], 300, special_tokens=["<|endoftext|>"], show_progress=False)
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizers.Tokenizer.from_str(own.to_str()), eos_token="<|endoftext|>"
    )


@pytest.fixture
def make(tmp_path, tokenizer):
    def saved(family, **options):
        torch.manual_seed(1)
        model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family]())
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * 0.2
        model.save_pretrained(tmp_path / "model", **options)
        tokenizer.save_pretrained(tmp_path / "model")
        return Folder(tmp_path / "model", tmp_path)

    return saved


class Folder:
    def __init__(self, path, scratch):
        self.path, self.scratch = pathlib.Path(path), scratch
        self.data = scratch / "text"
        self.data.write_text(TEXT)

    def command(self, name, *flags):
        text = ["--prompt", PROMPT] if name == "generate" else ["--data", self.data]
        return list(
            map(str, [PROGRAM, name, "--model", self.path, "--dtype", "f32", *text, *flags])
        )

    def run(self, name, *flags):
        done = subprocess.run(self.command(name, *flags), capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def refusal(self, name, *flags):
        done = subprocess.run(
            self.command(name, *flags), capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        return done.stderr

    def perplexity(self, *flags):
        return float(self.run("perplexity", "--context", 64, *flags).split("perplexity: ")[1])

    def edit(self, name, **changes):
        file = self.path / name
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    def theirs(self):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            self.path, dtype=torch.float32, output_loading_info=True
        )
        assert not any(report.values())
        return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(self.path)


def their_perplexity(model, ids, sees=None):
    pieces = torch.tensor(ids[: len(ids) // 64 * 64]).view(-1, 64)
    mask = None
    if sees:
        i, j = torch.arange(64)[:, None], torch.arange(64)
        mask = ((j <= i) & sees(i, j)).expand(len(pieces), 1, 64, 64)
    return math.exp(model(pieces, attention_mask=mask, labels=pieces).loss)


def check_greedy_text(folder, model, tokenizer):
    prompt = torch.tensor([tokenizer.encode(PROMPT)])
    written = model.generate(prompt, max_new_tokens=20, do_sample=False)[
        0, prompt.shape[1] :
    ].tolist()
    ends = torch.tensor(model.generation_config.eos_token_id).view(-1).tolist()
    text = tokenizer.decode([token for token in written if token not in ends])
    assert folder.run("generate", "--tokens", 20, "--temperature", 0) == text + "\n"
    return written


def check_everything(folder):
    model, tokenizer = folder.theirs()
    ids = tokenizer.encode(TEXT)
    assert folder.run("tokens") == " ".join(map(str, ids)) + "\n"
    batch, file = torch.tensor([ids[:100]]), folder.scratch / "tensors"
    save_file({"ids": batch}, file)
    subprocess.run([PROGRAM.parents[1] / "tests/lm-logits", folder.path, file], check=True)
    torch.testing.assert_close(load_file(file)["logits"], model(batch).logits, atol=1e-3, rtol=0)
    check_greedy_text(folder, model, tokenizer)
    assert folder.perplexity() == pytest.approx(their_perplexity(model, ids), rel=1e-4)


@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_computes_what_transformers_does(make, family):
    check_everything(make(family, max_shard_size="30KB" if family == "qwen3" else "1GB"))


@pytest.mark.skipif(not REAL, reason="BLKSPRS_SMOLLM2 is not set")
def test_a_published_model_does(tmp_path):
    check_everything(Folder(REAL, tmp_path))


def test_older_files_and_a_stored_head_count_as_in_transformers(make):
    folder = make("biased")
    older = {"rope_theta": 70, "rope_scaling": {"type": "yarn", "factor": 2.0, "beta_fast": 4}}
    folder.edit("config.json", rope_parameters=None, tie_word_embeddings=True, unknown=[1], **older)
    check_everything(folder)


def test_flags_choose_the_attention_and_the_type(make):
    folder = make("llama3")
    model, tokenizer = folder.theirs()
    for flags, sees in [
        (["--window", 9], lambda i, j: i - j < 9),
        (["--window", 9, "--first", 2], lambda i, j: (i - j < 9) | (j < 2)),
        (["--moba", 1, "--block-size", 16], lambda i, j: i // 16 == j // 16),
    ]:
        expected = their_perplexity(model, tokenizer.encode(TEXT), sees)
        assert folder.perplexity(*flags) == pytest.approx(expected, rel=1e-4)
        assert folder.perplexity(*flags, "--dtype", "bf16") == pytest.approx(expected, rel=5e-3)
        ids = tokenizer.encode(PROMPT)
        for _ in range(20):
            i, j = torch.arange(len(ids))[:, None], torch.arange(len(ids))
            mask = ((j <= i) & sees(i, j))[None, None]
            ids.append(
                model(torch.tensor([ids]), attention_mask=mask).logits[0, -1].argmax().item()
            )
        assert folder.run("generate", "--tokens", 20, *flags) == tokenizer.decode(ids[-20:]) + "\n"


def test_generate_follows_the_folders_settings_and_its_seed(make):
    folder = make("qwen3")
    folder.edit("generation_config.json", repetition_penalty=1.7, do_sample=True, top_p=0.9)
    written = check_greedy_text(folder, *folder.theirs())
    drawn = [folder.run("generate", "--tokens", 20, "--seed", seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    folder.edit("generation_config.json", eos_token_id=[0, written[7]])
    assert len(check_greedy_text(folder, *folder.theirs())) <= 8
    folder.edit("generation_config.json", num_beams=4)
    assert "generation_config.json: num_beams: 4 is not supported" in folder.refusal("generate")


@pytest.mark.parametrize(("family", "flags"), [("gpt2", []), ("qwen2", ["--lora", 4])])
def test_tuning_resumes_and_writes_what_transformers_loads(make, tmp_path, family, flags):
    folder = make(family)
    flags = [*flags, "--steps", 150, "--context", 32, "--lr", 0.01, "--out"]
    folder.run("tune", *flags, tmp_path / "whole")
    assert "choose another --out" in folder.refusal("tune", *flags, tmp_path / "whole")
    with subprocess.Popen(
        folder.command("tune", *flags, tmp_path / "parts", "--save-every", 1),
        stdout=subprocess.PIPE,
    ) as first:
        assert first.stdout.readline().startswith(b"step 1/150")
        first.send_signal(signal.SIGINT)
        assert b"the same command resumes" in first.stdout.read()
    assert first.returncode == 130
    assert "another run" in folder.refusal("tune", *flags, tmp_path / "parts", "--batch", 3)
    assert "resuming after step" in folder.run("tune", *flags, tmp_path / "parts")

    tuned = Folder(tmp_path / "parts", tmp_path)
    check_everything(tuned)
    assert tuned.perplexity() < folder.perplexity() / 2
    assert tuned.perplexity() == pytest.approx(
        Folder(tmp_path / "whole", tmp_path).perplexity(), rel=1e-2
    )


def test_a_batch_beyond_memory_is_refused_and_leaves_the_folder_usable(make, tmp_path):
    folder = make("qwen2")
    folder.data.write_text(TEXT * 100)
    folder.edit("config.json", max_position_embeddings=8192)
    flags = ["--steps", 2, "--out", tmp_path / "tuned"]
    assert "allocate" in folder.refusal("tune", *flags, "--batch", 2**29, "--context", 8192)
    folder.run("tune", *flags, "--batch", 2, "--context", 32)
    check_everything(Folder(tmp_path / "tuned", tmp_path))


def test_what_is_bad_or_not_implemented_is_named(make):
    folder = make("qwen2")
    original = (folder.path / "config.json").read_text()
    for reason, changes in {
        "model_type": {"model_type": "mistral"},
        "rope_type": {"rope_parameters": {"rope_type": "longrope"}},
        "partial_rotary_factor": {"partial_rotary_factor": 0.5},
        "hidden_act": {"hidden_act": "mish"},
        "layer_types": {"layer_types": ["full_attention", "sliding_attention"]},
        "use_sliding_window": {
            "layer_types": None,
            "use_sliding_window": True,
            "max_window_layers": 1,
        },
        "quantization_config": {"quantization_config": {"bits": 4}},
        "num_attention_heads: expected a positive integer": {"num_attention_heads": 2.5},
        "hidden_size: expected a positive integer": {"hidden_size": 2**64 - 1},
        "rms_norm_eps": {"rms_norm_eps": "1e-5"},
        "also has model.layers.1": {"num_hidden_layers": 1},
        "lacks layers.2": {"num_hidden_layers": 3},
        "fewer layers": {"num_hidden_layers": 10**9},
        "to have the shape [32, 41]": {"intermediate_size": 41},
    }.items():
        folder.edit("config.json", **changes)
        assert reason in folder.refusal("generate")
        (folder.path / "config.json").write_text(original)
    assert "fewer than --context" in folder.refusal("perplexity", "--context", 9999)
    assert "--top-p" in folder.refusal("generate", "--top-p", "nan")
