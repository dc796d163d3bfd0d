"""Embeds sentences with the whole of all-MiniLM-L6-v2, read from ONNX, and ranks them by likeness to the first.

    python samples/minilm/sentences.py ["a query" "a sentence" ...]

Needs huggingface_hub and graphlang[onnx]. The model (90 MB) is fetched once.
"""

import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import graphlang as gl

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 512
SENTENCES = [
    "How do I make bread rise?",
    "The train to Lyon leaves at nine.",
    "Yeast ferments the dough and fills it with gas.",
    "She repainted the kitchen last spring.",
    "Compilers turn source text into machine code.",
]


def tokens(sentence, vocabulary):
    """WordPiece: each word is cut into the longest pieces that the vocabulary has."""
    plain = "".join(c for c in unicodedata.normalize("NFD", sentence.lower()) if unicodedata.category(c) != "Mn")
    pieces = []
    for word in re.findall(r"[^\W_\u4e00-\u9fff]+|\S", plain):
        own = []
        while word:
            prefix = "##" if own else ""
            end = next((end for end in range(len(word), 0, -1) if prefix + word[:end] in vocabulary), 0)
            own, word = ([*own, prefix + word[:end]], word[end:]) if end else (["[UNK]"], "")
        pieces += own
    return [vocabulary[piece] for piece in ["[CLS]", *pieces[: MAX_TOKENS - 2], "[SEP]"]]


def embed(encode, vocabulary, sentences):
    """The mean of each sentence's token vectors, at unit length."""
    rows = [tokens(sentence, vocabulary) for sentence in sentences]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    mask = (ids != 0).astype(np.int64)
    hidden = encode(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    pooled = (hidden * mask[..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(sentences):
    words = Path(hf_hub_download(MODEL, "vocab.txt")).read_text(encoding="utf-8").split("\n")
    encode = gl.compile(gl.load(hf_hub_download(MODEL, "onnx/model.onnx")))  # once, for every batch and length
    vectors = embed(encode, {word: number for number, word in enumerate(words)}, sentences)
    for likeness, sentence in sorted(zip(vectors @ vectors[0], sentences), reverse=True):
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
