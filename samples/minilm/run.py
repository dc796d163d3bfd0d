"""Fetches the weights of all-MiniLM-L6-v2 (90 MB, once) and embeds a sentence. Needs huggingface_hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download

import graphlang as gl

folder = Path(__file__).parent
# The hub's own cache would give a link, and `load` refuses links that leave the graph's folder.
hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors", local_dir=folder)
embed = gl.compile(gl.load(folder / "embeddings.graph"))
print(embed(ids=[[101, 7592, 2088, 102]], types=[[0, 0, 0, 0]]))  # [CLS] hello world [SEP]
