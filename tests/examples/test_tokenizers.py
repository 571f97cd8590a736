"""Compares the ids that `$BLKSPRS_LM tokens` prints with those of transformers."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Sequence, Split
from transformers import AutoTokenizer, PreTrainedTokenizerFast

LINES = [
    "They'll say it's 1234567 or 3.14, I'M SURE; he'ſ not.\n\n",
    "def f(x):\n\treturn  x   +  12 \n \n\n3  # ...?!\n",
    "größer cafe\u0301 café \u212b o\u0301\u0323 мир مرحبا ٣٤٥ ½² हिन्दी ",
    "東京、そして。한국어 \u1112\u1161\u11ab 가\u11a7 🙂👩\u200d🚀 ",
    "a\u180e\u180e b\x85\x85c\xa0\xa0d\u3000 e\u2028\x1c\x0b f ",
]
MARKUP = (
    "<s><|endoftext|> a<x><y><x>b  <left>  <right> \n c word words_word (word) "
    "re\u0301sume\u0301 résumé  </s>x<new> a\x04b "
)
TEXTS = ["".join(LINES), MARKUP, " ", "x" + " " * 3000 + "a" * 3000]

ADDED = [
    "<x>",
    "<x><y>",
    AddedToken("<left>", lstrip=True),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("word", single_word=True),
    AddedToken("re\u0301sume\u0301", normalized=True),
]


def words(digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return Split(Regex(pattern), "isolated")


def spelling(use_regex=False, add_prefix_space=False):
    return ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)


def trained(*steps, has_all_bytes=True):
    """Trained on whole lines, so that its merges cross any cut that a reader forgets."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = spelling()
    alphabet = ByteLevel.alphabet() if has_all_bytes else []
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(LINES, trainer)
    tokenizer.pre_tokenizer = Sequence(list(steps))
    tokenizer.add_special_tokens(["<|endoftext|>", "<s>", "</s>"])
    tokenizer.add_tokens(ADDED)
    return tokenizer


def gpt2():
    tokenizer = trained(spelling(use_regex=True))
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def smollm2():
    return trained(Digits(individual_digits=True), spelling(use_regex=True), has_all_bytes=False)


def llama3():
    tokenizer = trained(words("{1,3}"), spelling())
    tokenizer.model.ignore_merges = True
    start = [("<s>", tokenizer.token_to_id("<s>"))]
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def qwen():
    tokenizer = trained(words(""), spelling())
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def save(tokenizer, folder, **config):
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    update(folder / "tokenizer_config.json", **config)


def update(path, **members):
    old = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps(old | members))


@pytest.fixture
def check(tmp_path_factory):
    data = tmp_path_factory.mktemp("texts") / "text.txt"

    def check_folder(folder):
        reference = AutoTokenizer.from_pretrained(folder)
        for text in TEXTS:
            data.write_bytes(text.encode())
            command = [os.environ["BLKSPRS_LM"], "tokens", "--model", folder, "--data", data]
            printed = subprocess.check_output(command)
            assert [int(word) for word in printed.split()] == reference(text).input_ids

    return check_folder


@pytest.mark.parametrize("family", [gpt2, smollm2, llama3, qwen])
@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"])
def test_each_family_under_each_class(check, tmp_path, family, name):
    save(family(), tmp_path, tokenizer_class=name)
    check(tmp_path)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_a_sequence_of_splits(check, tmp_path, behavior, invert):
    steps = [Split(".", "isolated"), Split(Regex(r"\s|\p{Han}|\d*"), behavior, invert)]
    save(trained(*steps, spelling(add_prefix_space=True)), tmp_path)
    check(tmp_path)


def test_steps_on_both_sides_of_byte_level(check, tmp_path):
    save(trained(Punctuation("contiguous"), spelling(use_regex=True), Digits()), tmp_path)
    check(tmp_path)


@pytest.mark.parametrize("name", ["TokenizersBackend", "GPT2TokenizerFast", "Qwen2Tokenizer"])
@pytest.mark.parametrize(
    "config",
    [
        {"add_bos_token": True, "add_eos_token": True, "bos_token": "<s>"},
        {"add_prefix_space": True},
        {"split_special_tokens": True, "pad_token": "<x>"},
        {"pad_token": "<new>", "extra_special_tokens": ["<left>", "<y>"]},
        {"added_tokens_decoder": {"900": {"content": "<new>"}, "1000": {"content": "<right>"}}},
    ],
    ids=lambda config: next(iter(config)),
)
def test_tokenizer_config(check, tmp_path, name, config):
    save(gpt2(), tmp_path, tokenizer_class=name, **config)
    check(tmp_path)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("name", [None, "GPT2Tokenizer"])
def test_the_model_type_can_choose_the_class(check, tmp_path, model_type, name):
    save(llama3(), tmp_path, tokenizer_class=name)
    update(tmp_path / "config.json", model_type=model_type)
    check(tmp_path)


def test_a_folder_without_tokenizer_json(check, tmp_path):
    gpt2().model.save(str(tmp_path))
    update(tmp_path / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer", add_bos_token=True)
    update(tmp_path / "special_tokens_map.json", bos_token="<s>")
    update(tmp_path / "added_tokens.json", **{"<x>": 901, "<s>": 900})
    check(tmp_path)


@pytest.mark.skipif("BLKSPRS_SMOLLM2" not in os.environ, reason="BLKSPRS_SMOLLM2 is not set")
def test_the_published_smollm2(check):
    check(Path(os.environ["BLKSPRS_SMOLLM2"]))
