"""Text files as people save them: each gives the clean result, or a message with the cause."""

import pytest

from voroprune import InputError
from voroprune.io.qrels import read_qrels
from voroprune.io.texts import read_texts, read_words


def documents(path):
    return dict(read_texts(path))


def queries(path):
    return dict(read_texts(path, as_queries=True))


PAIR = '{"doc_id": "d", "passage": "there", "query_id": "q", "query": "where"}'


@pytest.mark.parametrize(
    ("reader", "text", "expected"),
    [
        (documents, '{"_id": "d1", "id": 77, "text": "a", "title": NaN}', {"d1": "a"}),
        (documents, PAIR, {"d": "there"}),
        (queries, PAIR, {"q": "where"}),
        (queries, "Topic_ID\tQuery Text\n7\twho\n", {"7": "who"}),
        (documents, "id\ttitle\tabstract\n1\tOn\tcats\n", {"1": "On cats"}),
        (documents, "My report\t\n1\ta\n2\t\n", {"1": "a", "2": ""}),
        (documents, '1\t"Bare quote\tTitle\n', {"1": 'Title "Bare quote'}),
        (
            read_qrels,
            ",query_id,doc_id,qrel\n0,18,d,1\n1,17,e,2\n",
            {"18": {"d": 1}, "17": {"e": 2}},
        ),
        (read_qrels, "0 Q0 d 1\n1 Q0 e 2\n", {"0": {"d": 1}, "1": {"e": 2}}),
        (read_words, "i | subject, in upper case\nMe\n", ["i", "me"]),
        (read_words, "{'the', 'of'}", ["of", "the"]),
    ],
)
def test_it_is_read_as_meant(tmp_path, reader, text, expected):
    (tmp_path / "file").write_text(text)
    assert reader(tmp_path / "file") == expected


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (documents, "id\ttitle\n1\ta\n", "headings"),
        (documents, "1\t\n2\t\n", "second column is empty"),
        (documents, '1\t"a\tb"\n', "no tab in the text"),
        (documents, 'id\ttext\ttitle\n1\t"a\nb"\tc\n', "on one line"),
        (read_qrels, "0\tq1\td1\t1\n1\tq2\td1\t1\n", "without the index"),
        (read_qrels, "query-id\tcorpus-id\tscore\n", "no labels"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, reader, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=cause):
        reader(tmp_path / "file")
