"""Run DeepWordBug, in TextAttack's own environment: python textattack_run.py INPUT.json OUTPUT.json"""

import json
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import nltk
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def build_attack(model, tokenizer):
    """Return TextAttack's recipe, on a model that pads each batch to its longest text.

    TextAttack's own wrapper pads every text to 512 tokens, which is many times slower.
    """
    # The first import downloads NLTK's data, of which this recipe needs only the stop words.
    with (
        TemporaryDirectory() as cache_directory,
        mock.patch.dict(os.environ, TA_CACHE_DIR=cache_directory),
        mock.patch("nltk.download"),
    ):
        import textattack

    class ModelWrapper(textattack.models.wrappers.ModelWrapper):
        def __call__(self, texts):
            with torch.inference_mode():
                return model(
                    **tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
                ).logits.numpy()

    wrapper = ModelWrapper()
    wrapper.model = model
    textattack.shared.utils.set_seed(0)
    return textattack.attack_recipes.DeepWordBugGao2018.build(wrapper)


def main(input_path, output_path):
    """Write the edited texts, the seconds, and the number of texts that passed through the model."""
    task = json.loads(Path(input_path).read_text())
    model = AutoModelForSequenceClassification.from_pretrained(task["model_name"]).eval()
    nltk.corpus.stopwords = SimpleNamespace(words=lambda language: task["stop_words"])
    attack = build_attack(model, AutoTokenizer.from_pretrained(task["model_name"]))
    attack.attack(task["warm_up_text"], 1)
    batch_sizes = []
    model.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output.logits)))
    start_time = time.perf_counter()
    results = [attack.attack(*row) for row in zip(task["texts"], task["class_indices"], strict=True)]
    seconds = time.perf_counter() - start_time
    texts = [result.perturbed_text() for result in results]
    Path(output_path).write_text(
        json.dumps({"texts": texts, "seconds": seconds, "query_count": sum(batch_sizes)})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
