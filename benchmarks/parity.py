"""Our encoder and tokeniser against transformers' PyTorch models, on real checkpoints.

Needs PyTorch and downloads about 1 GB, so it is no part of `make test`.
"""

import jax
import numpy as np

from benchmarks.common import Targets
from jaxlogic.nn import load_encoder

MODELS = (
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)
TEXTS = [
    "Not good.",
    "",
    "The café's crème brûlée cost $12, and 料理 was worth it!",
    "so long " * 20,
]
LENGTH = 48


def largest_difference(name: str) -> float:
    """The largest difference in the last layer, over the real tokens of a batch, or in any logits."""
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    encoder = load_encoder(name)
    ids, visible = encoder.tokenise(TEXTS, LENGTH)
    with jax.default_matmul_precision("highest"):
        ours = encoder.module()(*jax.device_put((ids, visible)))
    tokenizer = AutoTokenizer.from_pretrained(name)
    batch = tokenizer(
        TEXTS, padding="max_length", truncation=True, max_length=LENGTH, return_tensors="pt"
    )
    np.testing.assert_array_equal(ids, batch["input_ids"] * batch["attention_mask"])
    np.testing.assert_array_equal(visible, batch["attention_mask"])
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(name).eval()(**batch).last_hidden_state.numpy()
        difference = np.abs(np.asarray(ours) - theirs)[visible].max()
        if encoder.head:
            pooled = np.asarray(encoder.module().pool(*jax.device_put((ids, visible))))
            logits = (
                AutoModelForSequenceClassification.from_pretrained(name)
                .eval()(**batch)
                .logits.numpy()
            )
            difference = max(
                difference,
                np.abs(pooled @ encoder.head["kernel"] + encoder.head["bias"] - logits).max(),
            )
    return float(difference)


def main() -> None:
    targets = Targets()
    for name in MODELS:
        targets.at_most(f"{name}: difference, in millionths", 1e6 * largest_difference(name), 100)
    targets.finish()


if __name__ == "__main__":
    main()
