import json
from pathlib import Path

from tests.made_texts import DIGITS, THINGS, chants, topics, written


def test_word_vectors_are_trained_queried_scored_and_debiased(call):
    corpus = written(Path("topics.txt"), topics())
    assert call("train", corpus, "--model", "cbow", "--set", "subsample=0", "--out", "run")[0] == 0
    code, out, _ = call("vectors", "similar", "run", "Zero", "--count", 3, "--json")
    assert code == 0
    assert [one["word"] in DIGITS for one in json.loads(out)["neighbors"]] == [True] * 3
    out = call("vectors", "analogy", "run", "one", "two", "tea", "--count", 1)[1]
    assert out.split()[0] in THINGS
    code, _, err = call("vectors", "similar", "run", "zeroo")
    assert (code, "Did you mean 'zero'" in err) == (2, True)

    judged = ["one two 9", "tea bus 8", "one tea 1", "two bus 2", "six bed 0", "six sicks 5"]
    tests = written(Path("judged.txt"), judged)
    assert "on 5 of 6" in call("vectors", "evaluate", "run", tests)[1]
    pairs = written(Path("pairs.json"), '[["great", "awful"], ["fine", "poor"]]')
    flags = ["--pairs", pairs, "--test", tests, "--out", "fair.txt", "--json"]
    summary = json.loads(call("vectors", "debias", "run", *flags)[1])
    assert summary["direct_bias"]["after"]["value"] < 1e-6
    assert Path("fair.txt").read_text().startswith("29 100\n")
    assert call("vectors", "debias", "run", "--pairs", pairs, "--out", "run/vectors.txt")[0] == 2


def test_a_language_model_writes_by_its_prompt_and_seed(call):
    corpus = written(Path("chants.txt"), chants())
    flags = ["--set", "epochs=2", "--set", "hidden=[16]", "--out", "run"]
    assert call("train", corpus, *flags)[0] == 0

    def lines(*flags):
        code, out, _ = call("generate", "run", "--prompt", "tea ", "--count", 3, *flags)
        assert code == 0
        return out.splitlines()

    assert [line[:4] for line in lines()] == ["tea "] * 3
    assert lines("--seed", 1) == lines("--seed", 1) != lines("--seed", 2)
    assert lines("--temperature", 0) == lines("--top-k", 1) == lines("--top-p", 0.001)
    assert call("generate", "run", "--top-p", 2)[0] == 2
