"""Hugging Face text classifiers, compared with the pipeline's own output on one text at a time."""

import numpy as np
import pytest

import bayesguard as bg
from bayesguard.models.target_model import TargetModel

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["win", "free", "cash", "now", "lunch", "mum", "see", "fee", "wine", "case", "new", "sea"]
LABELS = ["ham", "spam"]
MAX_LENGTH = 16
DISTILBERT_NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def create_tokenizer(**special_tokens):
    vocabulary = {token: index for index, token in enumerate(["[PAD]", "[UNK]", "[CLS]", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A", special_tokens=[("[CLS]", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="[UNK]",
        cls_token="[CLS]",
        model_input_names=["input_ids", "attention_mask"],
        **{"pad_token": "[PAD]", **special_tokens},
    )


def create_model(labels=LABELS):
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS) + 3,
        dim=16,
        n_layers=1,
        n_heads=2,
        hidden_dim=16,
        max_position_embeddings=MAX_LENGTH,
        initializer_range=0.3,
        id2label=dict(enumerate(labels)),
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.DistilBertForSequenceClassification(config).eval()
    with torch.no_grad():  # centres the logits, so that every label is predicted
        inputs = create_tokenizer()(generate_texts(), padding=True, return_tensors="pt")
        model.classifier.bias -= model(inputs["input_ids"], inputs["attention_mask"]).logits.mean(dim=0)
    return model


def create_pipeline(model=None, tokenizer=None, **arguments):
    return transformers.TextClassificationPipeline(
        model=model or create_model(), tokenizer=tokenizer or create_tokenizer(), device="cpu", **arguments
    )


def generate_texts(text_count=12):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS[:7], rng.integers(2, 9))) for _ in range(text_count)]


def predict_labels(pipeline, texts, **arguments):
    return [pipeline(text, top_k=1, **arguments)[0]["label"] for text in texts]


@pytest.mark.parametrize(
    ("labels", "tokenizer_arguments", "arguments"),
    [
        (LABELS, {}, {}),
        (["c", "a", "b"], {}, {"top_k": 2}),
        (LABELS, {}, {"truncation": True, "max_length": 4}),
        (LABELS, {"pad_token": None}, {}),
        (LABELS, {"padding_side": "left"}, {}),
    ],
    ids=["default", "three_labels", "truncation", "no_pad_token", "left_padding"],
)
def test_batches_match_single_calls(labels, tokenizer_arguments, arguments):
    pipeline = create_pipeline(create_model(labels), create_tokenizer(**tokenizer_arguments), **arguments)
    texts = [*generate_texts(), ""]
    target_model = TargetModel(pipeline, texts)
    outputs = [{entry["label"]: entry["score"] for entry in pipeline(text, top_k=None)} for text in texts]
    expected = [[output[label] for label in labels] for output in outputs]
    assert target_model.classes.tolist() == labels
    assert target_model.model.predict(texts).tolist() == predict_labels(pipeline, texts)
    np.testing.assert_allclose(target_model.compute_probabilities(texts), expected, atol=1e-5)
    np.testing.assert_array_equal(
        target_model.compute_scores(texts).argmax(axis=1), np.argmax(expected, axis=1)
    )


@pytest.mark.parametrize("text_edits", [None, "all", ["misspelling"], ["padding"]], ids=str)
def test_pipeline_confirms_evasions(text_edits):
    pipeline = create_pipeline(truncation=True, max_length=MAX_LENGTH)
    texts = generate_texts(6)
    labels = predict_labels(pipeline, texts)
    threat = bg.Threat(budget=2, text_edits=text_edits)
    result = bg.attack(pipeline, texts, labels, threat=threat, max_search_queries=60)
    assert result.counts["evaded"] >= 3
    assert not result.counts["safe"]
    np.testing.assert_array_equal(
        np.not_equal(predict_labels(pipeline, result.X), labels), result.status == "evaded"
    )


def test_evaluate_reports_lower_recall_under_attack():
    pipeline = create_pipeline()
    texts = generate_texts(5)
    threat = bg.Threat(malicious=["spam"], budget=2)
    report = bg.evaluate({"model": pipeline}, texts, predict_labels(pipeline, texts), threat=threat)
    assert report["model"]["no_attack"]["recall"]["value"] == 1
    assert report["model"]["adaptive"]["recall"]["value"] < 1


def test_text_beyond_maximum_length_is_truncated():
    pipeline = create_pipeline()
    texts = [" ".join([text] * 20) for text in generate_texts()]
    expected = predict_labels(pipeline, texts, truncation=True, max_length=MAX_LENGTH)
    assert bg.Deployed(pipeline).predict(texts).tolist() == expected


def test_subclass_decides_with_its_own_rule():
    class ConstantPipeline(transformers.TextClassificationPipeline):
        def postprocess(self, outputs, **arguments):
            return super().postprocess(outputs, **arguments) if arguments else {"label": "spam", "score": 1.0}

    pipeline = ConstantPipeline(model=create_model(), tokenizer=create_tokenizer(), device="cpu")
    result = bg.attack(pipeline, generate_texts(2), ["spam"] * 2, threat=bg.Threat(budget=1))
    assert result.counts["not_found"] == 2


def test_model_uses_tokenizer_of_its_directory_and_keeps_training_mode(tmp_path):
    pipeline = create_pipeline()
    pipeline.model.save_pretrained(tmp_path)
    pipeline.tokenizer.save_pretrained(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path).train()
    texts = generate_texts()
    np.testing.assert_allclose(
        TargetModel(model, texts).compute_scores(texts),
        TargetModel(pipeline).compute_scores(texts),
        atol=1e-5,
    )
    assert model.training


def test_deployed_renames_labels_and_applies_threshold():
    pipeline = create_pipeline()
    texts = generate_texts()
    probabilities = TargetModel(pipeline).compute_probabilities(texts)[:, 1]
    threshold = np.sort(probabilities)[2:4].mean()
    assert bg.Deployed(pipeline).classes_.tolist() == LABELS
    deployed = bg.Deployed(pipeline, classes=[0, 1], threshold=threshold)
    np.testing.assert_array_equal(deployed.predict(texts), probabilities >= threshold)
    result = bg.attack(deployed, texts[:4], deployed.predict(texts[:4]), threat=bg.Threat(budget=2))
    np.testing.assert_array_equal(
        deployed.predict(result.X) != deployed.predict(texts[:4]), result.status == "evaded"
    )


def test_gradient_matches_finite_differences():
    target_model = TargetModel(create_pipeline())
    model = target_model.core.pipeline.model
    texts = ["win free cash now lunch", "see mum", "win free cash now lunch mum"]
    success_mask = np.array([[True, False]] * len(texts))
    gradient, *_ = target_model.adapter.compute_text_gradients(target_model.core, texts, success_mask)
    weights = model.double().get_input_embeddings().weight.detach()
    embeddings = gradient.embeddings[:6]  # without the pad token
    step = torch.zeros_like(embeddings, dtype=torch.float64)
    step[2] = 1e-6 * (weights[3 + WORDS.index("fee")] - weights[3 + WORDS.index("free")])
    logits = model(inputs_embeds=torch.stack([embeddings + step, embeddings - step])).logits
    margins = (logits[:, 0] - logits[:, 1]).tolist()
    expected = [(margins[0] - margins[1]) / 2e-6, 0]
    np.testing.assert_allclose(gradient.estimate_gains(4, 8, ["fee", "free"]), expected, rtol=0.02, atol=1e-4)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_max_queries_bounds_forward_passes_and_disables_gradients():
    pipeline = create_pipeline()
    texts = generate_texts(1)
    labels = predict_labels(pipeline, texts)
    outputs = []
    pipeline.model.register_forward_hook(lambda module, inputs, output: outputs.append(output.logits))
    bg.attack(pipeline, texts, labels, threat=bg.Threat(budget=2, text_edits=["misspelling"]), max_queries=10)
    assert sum(map(len, outputs)) <= 10
    assert not any(logits.requires_grad for logits in outputs)


@pytest.mark.parametrize(
    ("create_input", "message"),
    [
        (create_model, "No tokenizer was found"),
        (lambda: create_model().distilbert, "does not classify texts"),
        (lambda: create_pipeline(create_model(["score"])), "outputs a score"),
        (lambda: create_pipeline(create_model(["a", "a"])), "must be distinct"),
        (lambda: bg.Deployed(create_pipeline(), classes=[0, 1, 2]), "classes has 3 labels"),
        (
            lambda: transformers.FeatureExtractionPipeline(create_model(), create_tokenizer(), device="cpu"),
            "not a text-classification pipeline",
        ),
    ],
)
def test_unsupported_model_raises_value_error(create_input, message):
    with pytest.raises(ValueError, match=message):
        bg.attack(create_input(), ["win"], ["spam"], threat=bg.Threat(budget=1))


def test_table_raises_value_error():
    with pytest.raises(ValueError, match="one string per row"):
        bg.attack(create_pipeline(), np.eye(2), LABELS, threat=bg.Threat(budget=1))


def test_misspellings_evade_distilbert():
    try:
        pipeline = transformers.pipeline("text-classification", DISTILBERT_NAME, device="cpu")
    except (OSError, OverflowError) as error:  # the latter from a timeout setting that the client rejects
        pytest.skip(f"{DISTILBERT_NAME} cannot be downloaded: {error}")
    texts = ["A wonderful phone.", "The soup was bad."]
    labels = ["POSITIVE", "NEGATIVE"]
    threat = bg.Threat(budget=2, text_edits=["misspelling"])
    result = bg.attack(pipeline, texts, labels, threat=threat, goal="any", max_search_queries=30)
    assert result.counts["evaded"] == 2
    assert predict_labels(pipeline, result.X) == labels[::-1]
