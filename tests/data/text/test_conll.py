from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from rung.core.errors import RungError
from rung.data.text.conll import Columns, looks_tagged, read_sentences
from rung.data.text.schemes import as_iob2, may_follow, spans_of
from rung.settings import Reading
from tests.made_texts import chants, conll, reviews, tagged, written
from tests.seeded import seeded

WORDS = [["#Oslo", "met", "Ada", "Bo", "Li", "Wu"], ["#", "1", '"', "São", "Paulo", "#fun"]]
TAGS = [["B-ORG", "O", "B-PER", "B-PER", "I-PER", "I-PER"], ["O", "O", "O", "B-LOC", "I-LOC", "O"]]
CONLLU = """# newdoc id = a
# text = Don't\tgo
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
2.1\tyou\tyou\tPRON\tPRP\t_\t_\t_\t_\t_
3\t# 1\t#\tSYM\tNN\t_\t0\troot\t_\t_

# newdoc id = b
1\t10 000\t10 000\tNUM\tCD\t_\t0\troot\t_\t_
"""


def read(text, *options):
    return read_sentences(written(Path("a.txt"), text), Reading(), *options)[0]


def sides(sentences):
    return [one.words for one in sentences], [one.tags for one in sentences]


def laid_out(row, gap="\n", before=""):
    return gap.join(
        before + "".join(row.format(*one, n) + "\n" for n, one in enumerate(pairs, 1))
        for pairs in map(zip, WORDS, TAGS)
    )


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("row", ["{0} {1}", "{0} NN B-NP {1}", "{0} {1} NN", "{2} {0} {1} - -"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"gap": " \t\n\n"},
        {"before": "# sent_id = 1\n# checked\n#\n"},
        {"before": "# text = a\tb\n"},
        {"before": "-DOCSTART- -X- -X- O\n\n"},
    ],
    ids=["plain", "blank breaks", "comments", "a tab in a comment", "documents"],
)
def test_every_layout_gives_the_same_sentences(separator, row, layout):
    assert sides(read(laid_out(row.replace(" ", separator), **layout))) == (WORDS, TAGS)


@pytest.mark.parametrize("end", ["\r\n", "\r", " \n", "\t\n"])
def test_line_ends_a_byte_order_mark_and_a_header_change_nothing(end):
    text = "\ufeffword\ttag\n" + conll(WORDS, TAGS)
    assert sides(read(text.replace("\n", end))) == (WORDS, TAGS)


def test_a_word_that_begins_with_a_hash_may_have_a_part_of_speech_of_its_own():
    words, tags = [["#", "5", "#fun", "now"]], [["#", "CD", "HT", "RB"]]
    assert sides(read(conll(words, tags, " "))) == (words, tags)


@pytest.mark.parametrize(
    "tags",
    [
        "I-ORG O I-PER B-PER I-PER I-PER",
        "S-ORG O S-PER B-PER I-PER E-PER",
        "U-ORG O U-PER B-PER I-PER L-PER",
        "S-ORG O S-PER B-PER M-PER E-PER",
        "ORG-S O PER-S PER-B PER-M PER-E",
        "B_ORG O B_PER B_PER I_PER I_PER",
    ],
)
def test_every_scheme_gives_the_same_entities(tags):
    assert sides(read(conll(WORDS[:1], [tags.split()]))) == (WORDS[:1], TAGS[:1])


def test_any_tags_give_the_entities_of_seqeval():
    for tags in product(["O", "B-A", "I-A", "E-A", "S-A", "I-B"], repeat=4):
        expected = [(start, end + 1, label) for label, start, end in get_entities(list(tags))]
        assert spans_of(tags) == spans_of(as_iob2(tags)) == expected


def test_valid_sequences_are_those_already_in_iob2():
    for tags in product(["O", "B-A", "I-A", "B-B", "I-B"], repeat=3):
        assert all(map(may_follow, (None, *tags), tags)) == (as_iob2(tags) == list(tags))


@pytest.mark.parametrize(
    ("target", "tags"), [(None, "AUX PART SYM"), ("XPOS", "VB RB NN"), ("7", "aux advmod root")]
)
def test_conllu_gives_words_without_ranges_or_empty_nodes(target, tags):
    first, second = read(CONLLU, target)
    assert (first.words, second.words) == (["Do", "n't", "# 1"], ["10 000"])
    assert first.tags == tags.split()
    assert first.document != second.document


def test_ranges_are_no_words_in_a_file_of_fewer_columns():
    text = "1-2\tdel\t_\n1\tde\tADP\n2\tel\tDET\n3\tmar\tNOUN\n"
    assert sides(read(text)) == ([["de", "el", "mar"]], [["ADP", "DET", "NOUN"]])


def test_sentences_share_a_document_until_the_next_one_starts():
    found = read("-DOCSTART- O\n\na O\n\nb O\n-DOCSTART- O\nc O\n")
    assert found[0].document == found[1].document != found[2].document


def test_a_later_file_is_read_by_the_known_column():
    assert read("a B-NP O\nb I-NP O\n", None, Columns(3, 2))[0].tags == ["O", "O"]


def test_words_alone_have_no_tags():
    assert sides(read("a\n#b\n\n# a comment\nc\n")) == ([["a", "#b"], ["c"]], [None, None])


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("# nothing\n\n", None, "no sentences"),
        ("a O\nb\nc O\n", None, "Line 2 .* 1 column"),
        ("a\tO\nb\t\nc\tO\n", None, "Line 2 "),
        ("a\tNN\tO\nb\tNN\t\nc\tVB\tO\n", None, "Line 2 .* no tag"),
        ("a\tNN\tB-X\nb\tNN\t\nc\tVB\tO\n", None, "Line 2 .* no tag"),
        (CONLLU, "upso", "upos"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(text, target, message):
    with pytest.raises(RungError, match=message):
        read(text, target)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (conll(*tagged(9)), True),
        (conll(*tagged(9), " "), True),
        (reviews(20).to_csv(sep="\t", index=False), False),
        ("\n\n".join(chants()), False),
        ("", False),
    ],
    ids=["tabs", "spaces", "table", "prose", "empty"],
)
def test_tagged_words_are_known_without_their_suffix(text, expected):
    assert looks_tagged(written(Path("a.txt"), text), Reading()) == expected


def in_scheme(scheme, length, label, follows):
    """An entity's tags. IOB1 marks a beginning only after another entity of the same label."""
    if label is None:
        return ["O"] * length
    marks = {
        "IOB1": "IB"[follows] + "I" * (length - 1),
        "IOB2": "B" + "I" * (length - 1),
        "BIOES": "S" if length == 1 else "B" + "I" * (length - 2) + "E",
    }
    return [f"{mark}-{label}" for mark in marks[scheme]]


WORD = st.text("#abé中🙂.,'\"-_1\x85", min_size=1, max_size=4).filter(str.strip)
PHRASE = st.tuples(st.lists(WORD, min_size=1, max_size=3), st.sampled_from([None, "PER", "A-B"]))


@seeded(100)
@given(
    st.lists(st.lists(PHRASE, min_size=1, max_size=4), max_size=4),
    st.sampled_from(["IOB1", "IOB2", "BIOES"]),
    st.sampled_from(["{}\t{}", "{} {}", "{}  NN  {}", "{}\t{}\tNN"]),
    st.sampled_from(["\n", " \n", "\n\n", "\t\n# sent_id = 7\n"]),
)
def test_any_sentences_come_back_with_their_entities(tmp_path_factory, drawn, scheme, row, gap):
    def tags(phrases, scheme):
        before = [None, *(label for _, label in phrases)]
        each = zip(phrases, before, strict=False)
        return [
            t for (own, one), last in each for t in in_scheme(scheme, len(own), one, one == last)
        ]

    drawn = [*drawn, [(["Ada"], "PER"), (["left"], None)]]
    words = [[word for own, _ in phrases for word in own] for phrases in drawn]
    lines = (map(row.format, own, tags(one, scheme)) for own, one in zip(words, drawn, strict=True))
    text = gap.join("".join(f"{line}\n" for line in block) for block in lines)
    found, _ = read_sentences(
        written(tmp_path_factory.getbasetemp() / "any.conll", text), Reading()
    )
    assert [one.words for one in found] == words
    assert [one.tags for one in found] == [tags(phrases, "IOB2") for phrases in drawn]


@pytest.mark.parametrize("outer_first", [True, False])
def test_of_nested_entities_the_outer_column_is_taken(outer_first):
    words = ["Uni", "Bonn", "in", "Bonn", "Ada"]
    outer = ["B-ORG", "I-ORG", "O", "B-LOC", "B-PER"]
    inner = ["O", "B-LOC", "O", "O", "O"]
    levels = (outer, inner) if outer_first else (inner, outer)
    rows = zip(range(1, 6), words, ["B-NP"] * 5, *levels, strict=True)
    assert sides(read("".join("\t".join(map(str, row)) + "\n" for row in rows))) == (
        [words],
        [outer],
    )


def test_bmes_without_labels_marks_the_words_of_chinese():
    assert read("我 S\n喜 B\n欢 E\n图 B\n书 M\n馆 E\n")[0].tags == list("BBIBII")
