"""translate and language-model on pretrained models, against transformers' own use of them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import rung
from rung.core.errors import RungError
from rung.nets.source import Source, Unavailable
from rung.settings import Settings
from rung.targets.texts import purpose_of
from rung.task import Sources
from rung.tasks.text.translate import prompts
from rung.tasks.text.translate.sentence_rules import best_sentence_rule, sentences_of
from rung.workflows.train.preparation import prepare
from tests.made_generators import CONFIGS, WORDS, abstracts, tiny_generator
from tests.made_texts import spelled_numbers, tiny_bert, written

UNMOVED = {"epochs": 0.05, "learning_rate": 1e-12}
"""With these a run keeps the published weights."""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generators")
    return {kind: tiny_generator(folder / kind, kind) for kind in CONFIGS}


@pytest.fixture(scope="module")
def summariser(models, tmp_path_factory):
    """A default run, whose pretrained model is gone afterwards."""
    folder = tmp_path_factory.mktemp("summariser")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prompts, "SUMMARISER", str(shutil.copytree(models["t5"], folder / "t5")))
        rung.train(abstracts(), "summary", out=folder / "run", epochs=2, learning_rate=0.003)
    shutil.rmtree(folder / "t5")
    return rung.load(folder / "run")


def original(folder):
    import transformers
    from tokenizers import Tokenizer

    config = transformers.AutoConfig.from_pretrained(folder)
    head = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder)
    return model.eval().requires_grad_(False), Tokenizer.from_file(f"{folder}/tokenizer.json")


def baselines_of(run):
    analysis = json.loads((run.path / "diagnosis.json").read_text())
    return {row["name"]: row["error"]["value"] for row in analysis["baselines"]["baselines"]}


def test_summaries_are_recognised_and_compared_with_a_rule_and_the_untuned_model(summariser):
    baselines = baselines_of(summariser)
    assert baselines['first sentence with "we"'] == 0
    assert any(name.startswith("untuned") for name in baselines)
    assert next(iter(summariser.evaluate(abstracts(9, seed=1)).scores)) == "rouge_l"


def test_the_generation_config_holds_until_the_user_changes_it(summariser):
    texts = list(abstracts(6, seed=1).text)
    usual = summariser.predict(texts)
    pd.testing.assert_frame_equal(usual, summariser.predict(texts, beam_width=2, no_repeat_ngram=2))
    assert not usual.equals(summariser.predict(texts, beam_width=1, no_repeat_ngram=0))


def test_sampling_is_seeded_and_greedy_at_temperature_zero(summariser):
    (text,) = abstracts(1, seed=1).text
    drawn = summariser.generate(text, count=4, seed=1)
    assert drawn == summariser.generate(text, count=4, seed=1) and len(set(drawn)) > 1
    greedy = summariser.predict([text], beam_width=1, no_repeat_ngram=0)
    assert summariser.generate(text, temperature=0) == list(greedy.prediction)
    with pytest.raises(RungError, match="--prompt"):
        summariser.generate()


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_reference_has_the_loss_that_transformers_gives_it(models, kind):
    frame = abstracts(30)
    run = rung.train(frame, "summary", model=models[kind], beam_width=1, **UNMOVED)
    predictor, (model, tokenizer) = run._plain, original(models[kind])
    examples = predictor.task.examples(frame[:3], labelled=True)
    network = predictor.model[0].network
    (outputs,) = predictor.task.model.predict([network], examples, np.arange(3), "cpu")
    for output, row in zip(outputs, frame.itertuples(), strict=False):
        label = [*tokenizer.encode(row.summary, add_special_tokens=False).ids, 1]
        if model.config.is_encoder_decoder:
            source = tokenizer.encode(("summarize: " if kind == "t5" else "") + row.text).ids
            known = [0] if kind == "t5" else [1, 3]
            inputs = {"input_ids": source, "decoder_input_ids": known + label[:-1]}
        else:
            prompt = tokenizer.encode(f"{row.text}\nTL;DR:\n", add_special_tokens=False).ids
            inputs = {"input_ids": [3, *prompt, *label[:-1]]}
        logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits
        loss = torch.nn.functional.cross_entropy(logits[0, -len(label) :], torch.tensor(label))
        assert output["loss"] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("names", "prefix"),
    [
        (("en", "de"), "translate English to German: "),
        (("English text", "German text"), "translate English to German: "),
        (("de", "en"), ""),
    ],
)
def test_languages_in_the_names_choose_the_models_prefix(models, names, prefix):
    frame = spelled_numbers(20).set_axis(names, axis=1)
    run = rung.train(frame, names[1], task="translate", model=models["t5"], **UNMOVED)
    assert run._plain.task.input.config.prompting.prefix == prefix


@pytest.mark.parametrize(("kind", "items"), [("gpt2", "lines"), ("llama", "running")])
def test_a_text_has_the_probability_that_transformers_gives_it(models, kind, items):
    lines = list(abstracts(40).text)
    run = rung.train(lines, model=models[kind], items=items, **UNMOVED)
    model, tokenizer = original(models[kind])
    ids, (newline,) = (tokenizer.encode(t, add_special_tokens=False).ids for t in (lines[0], "\n"))
    known = [3] if items == "lines" else [3, newline]
    shares = model(torch.tensor([known + ids])).logits[0, len(known) - 1 :].softmax(1)
    expected = shares[range(len(ids)), ids].log().sum()
    if items == "lines":
        expected += (shares[-1, 1] + shares[-1, newline]).log()
    scored = run.predict(lines[:2], items="lines")
    assert scored.log_probability[0] == pytest.approx(expected.item(), abs=1e-3)
    assert any(name.startswith("untuned") for name in baselines_of(run))
    assert run.generate("We bar", length=5, count=1)[0].startswith("We bar")


@pytest.mark.parametrize(("rank", "first_layer_moves"), [(0, False), (2, True)])
def test_only_upper_layers_or_adapters_train_and_the_run_is_a_plain_model(
    models, rank, first_layer_moves
):
    lines = list(abstracts(40).summary)
    run = rung.train(lines, model=models["llama"], adapter_rank=rank, epochs=1)
    before = load_file(Path(models["llama"]) / "model.safetensors")
    after = run._plain.model[0].network.body.state_dict()
    change = {name: after[name] - weight for name, weight in before.items()}
    assert after.keys() == before.keys() and not change["model.embed_tokens.weight"].any()
    assert change["model.layers.0.mlp.up_proj.weight"].any() == first_layer_moves
    upper = torch.linalg.matrix_rank(change["model.layers.1.mlp.up_proj.weight"], rtol=0.01)
    assert upper == rank if rank else upper > 2


@pytest.mark.slow
def test_without_the_default_model_a_run_trains_from_scratch_and_says_so(monkeypatch):
    def unavailable(*_):
        raise Unavailable("no network")

    monkeypatch.setattr(Source, "_from_hub", unavailable)
    run = rung.train(abstracts(30), "summary", epochs=0.1)
    assert any("could not be downloaded" in finding.message for finding in run.findings)
    with pytest.raises(RungError, match="no network"):
        rung.train(abstracts(30), "summary", pretrained=True)


def test_texts_that_the_default_model_cannot_spell_train_from_scratch(models, monkeypatch):
    monkeypatch.setattr(prompts, "SUMMARISER", models["t5"])
    greek = abstracts(30).map(lambda text: text.translate(str.maketrans("aeiou", "αειου")))
    prepared = prepare(Sources(greek), Settings(target=["summary"]))
    assert prepared.task.input.config.prompting is None
    assert "of the tokens" in prepared.examples.notes[0].message


@pytest.mark.parametrize(("word", "spelt"), [("año", False), ("α", True)])
def test_a_letter_that_outputs_need_rules_the_default_out_and_a_symbol_does_not(
    models, monkeypatch, word, spelt
):
    monkeypatch.setattr(prompts, "SUMMARISER", models["t5"])
    frame = abstracts(30)
    frame.loc[::3, "summary"] += f" {word}"
    prepared = prepare(Sources(frame), Settings(target=["summary"]))
    assert (prepared.task.input.config.prompting is not None) == spelt
    assert spelt or "lacks letters" in prepared.examples.notes[0].message


def test_a_size_limit_passes_over_the_default_model():
    prepared = prepare(Sources(abstracts(30)), Settings(target=["summary"], require=["size_mb<50"]))
    assert prepared.task.input.config.prompting is None


def test_what_cannot_work_is_refused(models, tmp_path):
    frame, lines = abstracts(30), list(abstracts(30).text)
    refused = [
        (frame, {"model": tiny_bert(tmp_path / "bert")}, "no Transformer that writes"),
        (frame, {"model": models["t5"], "hidden": [8]}, "hidden has no effect"),
        (frame, {"model": models["t5"], "pretrained": False}, "disagree"),
        (frame, {"pretrained": False, "prefix": "a"}, "prefix has no effect"),
        (frame, {"model": models["gpt2"], "max_tokens": 300}, "192 at most"),
        (lines, {"model": models["t5"]}, "--task translate"),
    ]
    for data, settings, words in refused:
        with pytest.raises(RungError, match=words):
            rung.train(data, "summary" if data is frame else None, **settings)


def test_summaries_and_rewrites_are_told_from_translations():
    frame, rng = abstracts(), np.random.default_rng(0)
    texts = list(frame.text)
    shuffled = [" ".join(rng.permutation(text.split())) for text in texts]
    foreign = [" ".join(word[::-1] for word in text.split()) for text in texts]
    assert purpose_of(texts, list(frame.summary)) == "summary"
    assert purpose_of(texts, shuffled) == "rewrite"
    assert purpose_of(texts, foreign) is None
    assert purpose_of(texts, list(rng.choice(WORDS, len(texts)))) is None
    assert purpose_of(*map(list, spelled_numbers().to_numpy().T)) is None


def test_the_best_sentence_rule_is_learned_from_the_examples():
    frame = abstracts()
    name, rule = best_sentence_rule(list(frame.text), [sentences_of(t)[-1] for t in frame.text])
    assert (name, rule("One, e.g. this. Two!")) == ("last sentence", "Two!")
    assert sentences_of("今天下雨。明天呢？不知道") == ["今天下雨。", "明天呢？", "不知道"]


@pytest.mark.slow
def test_an_export_summarises_by_its_own_description(summariser, tmp_path):
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    export, (text,) = summariser.export(tmp_path / "onnx"), abstracts(1, seed=1).text
    facts, tokenizer = export.facts, Tokenizer.from_file(str(export.path / "tokenizer.json"))
    encoder, decoder = (InferenceSession(export.path / graph.file) for graph in export.graphs)

    def run(session, **inputs):
        names = [port.name for port in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    ids = tokenizer.encode(facts["prefix"] + text, add_special_tokens=False).ids
    source = [*facts["first"], *(number + 4 for number in ids), *facts["last"]]
    known, tokens = run(encoder, source=np.array([source])), [2]
    limit = min(np.ceil(facts["growth"] * len(source)) + 5, facts["longest_output"])
    while tokens[-1] != 3 and len(tokens) <= limit:
        outputs = run(decoder, token=np.array(tokens[-1:]), **known)
        tokens.append(3 + outputs.pop("log_probabilities")[0, 3:].argmax())
        known |= {name.removeprefix("next_"): value for name, value in outputs.items()}
    (expected,) = summariser.predict([text], beam_width=1, no_repeat_ngram=0).prediction
    assert expected == tokenizer.decode([token - 4 for token in tokens if token > 3]).strip()


@pytest.mark.slow
def test_an_exported_language_model_scores_alike(models):
    lines = list(abstracts(40).text)
    run = rung.train(written(Path("text.txt"), lines), model=models["gpt2"], epochs=0.2)
    before = run.predict(lines[:5])
    run.export()
    pd.testing.assert_frame_equal(rung.load(run.path).predict(lines[:5]), before, rtol=1e-4)
