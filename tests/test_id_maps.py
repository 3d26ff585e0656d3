"""Each form of `--ids` gives the right name for every document, or is refused by its line."""

import json

import pytest

from voroprune import InputError
from voroprune.io.id_maps import ids_of, read_ids

WORDS = [f"doc-{i * 7 % 12}" for i in range(12)]
NUMBERS = [str(100 + i * 7 % 12) for i in range(12)]
ORDERS = {
    "in order": list,
    "as text": lambda pairs: sorted(pairs, key=str),
    "late": lambda pairs: pairs[:6] + pairs[:5:-1],
}
FORMS = {
    "plain.tsv": lambda pairs: "".join(f"{n}\t{id_}\n" for n, id_ in pairs),
    "swapped.tsv": lambda pairs: "".join(f"{id_}\t{n}\n" for n, id_ in pairs),
    "headed.tsv": lambda pairs: "My ids\n\npid\tdoc_id\n" + FORMS["plain.tsv"](pairs),
    "saved.tsv": lambda pairs: "\ufeff" + "".join(f'{n}\t"{id_}"\t\r\n' for n, id_ in pairs),
    "floats.tsv": lambda pairs: "".join(f"{n:.1f}\t{id_}\n" for n, id_ in pairs),
    "map.csv": lambda pairs: ",id\n" + "".join(f"{n},{id_}\n" for n, id_ in pairs),
    "spaced.txt": lambda pairs: "".join(f"{n} {id_}\n" for n, id_ in pairs),
    "map.json": lambda pairs: json.dumps(dict(pairs)),
    "swapped.json": lambda pairs: json.dumps({id_: n for n, id_ in pairs}),
}


@pytest.mark.parametrize("ids", [WORDS, NUMBERS])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("order", ORDERS)
def test_a_map_is_read_by_its_numbers(tmp_path, ids, first, order):
    pairs = ORDERS[order](list(enumerate(ids, first)))
    assert ids_of(dict(pairs)) == ids
    for name, form in FORMS.items():
        (tmp_path / name).write_bytes(form(pairs).encode())
        assert read_ids(tmp_path / name) == ids, name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("page 2\npage 1\n", ["page 2", "page 1"]),
        ("7,1\n7,1\n9,2\n", ["7,1", "7,1", "9,2"]),
        ("id\nb\na\n", ["b", "a"]),
        ("7\tsome text\n3\tmore\n7\tits second passage\n", ["7", "3", "7"]),
        ("id\ttext\n1\tone\n0\ttwo\n", ["1", "0"]),
        ('{"_id": "d", "text": "a"}\n{"_id": "d", "text": "b"}\n', ["d", "d"]),
        ("1\tb\n0\ta\n2\tb\n3\ta name\n", ["a", "b", "b", "a name"]),
    ],
)
def test_lists_and_texts_give_their_ids_in_order(tmp_path, text, expected):
    (tmp_path / "ids").write_text(text)
    assert read_ids(tmp_path / "ids") == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("ids", "0\ta\n1\tb\n3\tc\n", "line 3: the number 3 has no 2 before it"),
        ("ids", "2\ta\n3\tb\n", "line 1: the number 2 has no 1 before it"),
        ("ids", "0\ta\n1\tb\n1\tc\n", "line 3: the number 1 occurs again"),
        ("ids", "a\t0\nb\t0\n", "line 2: the number 0 occurs again"),
        ("ids", "0\ta\n1\n2\tc\n", "line 2: expected a number, a tab and an id"),
        ("ids", "0\ta\nx\tb\n2\tc\n", "line 2: 'x' is not a document's number"),
        ("ids.json", '{"0": "a", "1": "b", "1": "c"}', "key '1': the number 1 occurs again"),
        ("ids.json", '[[0, "a"]]', "expected a list of ids"),
    ],
)
def test_a_broken_map_is_refused_by_its_line(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_ids(tmp_path / name)
