#!/usr/bin/env python3
"""Prints, as JSON, what transformers computes in f32 with the GPT-2 in a folder."""

import argparse
import json
import math
from typing import Any

import torch
import transformers

PROMPTS = [
    "The capital of France is",
    "Grüße aus Köln, 東京 and Москва 🙂! It's",
    "日本の首都は",
    "def add(a, b):\n    return",
]
AWKWARD_TEXTS = [
    "they'll've  I'M   x \n\n y\r\n\t z  ",
    "1234567 ٣٤٥ ½ x² e\u0301 a\u00a0b \u2003c \u180e \u0085 \u001f \u200b \ufeff",
    "one<|endoftext|>two <|endoftext|> <|endoftext",
    "नमस्ते दुनिया, مرحبا بالعالم, 👩‍👩‍👧‍👦 𝒳",
    "a" * 300 + " " * 40 + "=-" * 30,
]
STORY = (
    "The lighthouse keeper kept two books. In the first she wrote down the weather, the ships "
    "that passed and the oil that the lamp had burned. In the second she wrote down everything "
    "else: the names she had given to the gulls, what she meant to say to her brother when the "
    "boat came in spring, and a recipe for bread that never quite worked. When the inspector "
    "arrived, she handed him the second book by mistake. He read it standing in the doorway, "
    "with the rain running off his hat, and for a long time he said nothing at all. Then he asked "
    "whether she had tried letting the dough rise overnight, and which of the gulls was Margaret."
)
GREEDY_TOKENS = 20
LOGIT_STRIDE = 1009
WINDOW = 32
FIRST = 4


def perplexities(model: Any, ids: torch.Tensor) -> list[float]:
    """Causal, under the window, and under the window and the first tokens."""
    i, j = torch.arange(len(ids) - 1)[:, None], torch.arange(len(ids) - 1)
    found = []
    for seen in (j <= i, (j <= i) & (i - j < WINDOW), (j <= i) & ((i - j < WINDOW) | (j < FIRST))):
        mask = torch.where(seen, 0.0, -math.inf)[None, None]
        logits = model(ids[None, :-1], attention_mask=mask).logits[0]
        found.append(math.exp(torch.nn.functional.cross_entropy(logits, ids[1:]).item()))
    return found


def record(folder: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager").eval()
    prompts = []
    for text in PROMPTS:
        ids = torch.tensor([tokenizer.encode(text)])
        greedy = model.generate(ids, max_new_tokens=GREEDY_TOKENS, do_sample=False)
        written = greedy[0, ids.shape[1] :].tolist()
        logits = model(ids).logits[0, -1, ::LOGIT_STRIDE].tolist()
        prompts.append(
            {
                "text": text,
                "ids": ids[0].tolist(),
                "last_logits": [round(logit, 5) for logit in logits],
                "greedy_ids": written,
                "greedy_text": tokenizer.decode(written, clean_up_tokenization_spaces=False),
            }
        )
    return {
        "transformers": transformers.__version__,
        "greedy_tokens": GREEDY_TOKENS,
        "logit_stride": LOGIT_STRIDE,
        "window": WINDOW,
        "first": FIRST,
        "prompts": prompts,
        "texts": [{"text": text, "ids": tokenizer.encode(text)} for text in AWKWARD_TEXTS],
        "story": STORY,
        "perplexities": perplexities(model, torch.tensor(tokenizer.encode(STORY))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    with torch.no_grad():
        print(json.dumps(record(parser.parse_args().folder)))
