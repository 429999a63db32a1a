"""graphcache on a pretrained model from the Hugging Face hub. Needs transformers."""

import time

import torch
from transformers import AutoModel, AutoTokenizer

from graphcache import GraphCache, Trial
from graphcache.host import HostBackend

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The GPU waits for Python.", "Python keeps the GPU idle.", "Lunch is at noon."] * 20
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def embed(model: torch.nn.Module, batches: list[dict[str, torch.Tensor]]) -> torch.Tensor:
    started = time.perf_counter()
    with torch.inference_mode():
        found = torch.cat([model(**batch).last_hidden_state[:, 0] for batch in batches]).cpu()
    print(f"{1000 * (time.perf_counter() - started) / len(batches):.2f} ms a sentence on {DEVICE}")
    return found


def main() -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    model.to(DEVICE).eval()
    # Padding gives every call one shape, so that one graph serves them all.
    padded = {"padding": "max_length", "max_length": 16, "return_tensors": "pt"}
    batches = [dict(tokenizer(text, **padded).to(DEVICE)) for text in SENTENCES]
    expected = embed(model, batches)

    backend = None if DEVICE == "cuda" else HostBackend()  # A CPU shows the steps, but no gain.
    cache = GraphCache(model, guarded=True, policy=Trial(), backend=backend)
    found = embed(model, batches)
    print(f"Identical: {torch.equal(found, expected)}")
    for layout in cache.stats():
        print(f"{layout.replays} of {layout.calls} calls replayed; {layout.state}: {layout.reason}")
    for other in (1, 2):
        likeness = torch.cosine_similarity(found[0], found[other], dim=0)
        print(f"{likeness:.2f} alike: {SENTENCES[0]} {SENTENCES[other]}")


if __name__ == "__main__":
    main()
