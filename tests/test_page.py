"""The report in real Chromium, and `explain`."""

import csv
import io
import json
import os
import re
import shlex
import shutil

import numpy as np
import pytest
from reference import random_docs, unit

import voroprune
from voroprune import Collection, InputError

NASTY = [
    "</script><script>document.title='x'</script>",
    '"><img src=x>',
    "\x1b[31mred",
    "=1+1",
    "{{ 7*7 }}",
]


@pytest.fixture(scope="module")
def browser(require):
    playwright, program = require("playwright.sync_api"), shutil.which("chromium")
    if not program and not os.environ.get("VOROPRUNE_TEST_EXTRAS"):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a page. At the end, it must have asked for nothing and complained of nothing."""
    troubles, tabs = [], []

    def opened(path, **options):
        tabs.append(tab := browser.new_page(**options))
        tab.on("console", lambda message: troubles.append(message.text))
        tab.on("pageerror", troubles.append)
        tab.on(
            "request", lambda request: request.url == path.as_uri() or troubles.append(request.url)
        )
        tab.goto(path.as_uri())
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert troubles == []


@pytest.fixture(scope="module")
def written(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my files")
    voroprune.write(sample[0], folder / "the corpus.npz")
    return voroprune.report(folder / "the corpus.npz", folder / "page.html", *sample[1:])


@pytest.fixture
def nasty(sample):
    docs = sample[0][:15]
    ids = [f"{NASTY[number % 5]}{number}" for number in range(15)]
    token_data = {"token_ids": np.arange(len(docs.vectors)) % 5}
    return docs.replaced(ids=ids, token_data=token_data, metadata={"vocabulary": np.array(NASTY)})


def test_the_page_opens_with_a_command_that_does_what_it_says(written, visit, command, sample):
    tab, best = visit(written.path), written.recommended
    assert tab.inner_text("h1") == f"Keep {best.keep:.0%} of the vectors"
    arguments = shlex.split(tab.inner_text("pre"))
    assert json.loads(command(*arguments[1:], "--json")[1])["bytes_after"] == best.bytes
    real = voroprune.evaluate(sample[0], arguments[3], sample[1]).overlap
    assert f"{real.value:.0%}" in tab.inner_text(".answer")
    assert real.low > 0.8
    assert tab.locator("svg").count() == 5


@pytest.mark.parametrize(("option", "method"), [("merge", "refit"), ("prune", "voronoi")])
def test_the_slider_fades_tokens_as_shrink_removes_them(written, visit, sample, option, method):
    tab, small = visit(written.path), voroprune.shrink(sample[0], keep=0.3, method=method)
    tab.locator("a[data-place]").first.click()
    number = small.ids.tolist().index(tab.locator("#document option:checked").inner_text())
    tab.select_option("#method", option)
    tab.fill("#budget", "30")
    kept = tab.eval_on_selector_all(
        "#tokens span", "all => all.flatMap((s, i) => s.matches('.gone') ? [] : [i])"
    )
    assert len(kept) == len(small[number])
    if method == "voronoi":
        assert kept == small.positions[number].tolist()
    else:
        members = small.members[number]
        token = int(np.argmax(members == np.bincount(members).argmax()))
        tab.locator("#tokens span").nth(token).hover()
        assert tab.locator("#tokens .mate").count() == np.bincount(members).max()
        assert "is merged with" in tab.inner_text("#detail")


def test_the_keyboard_reaches_everything(written, visit):
    tab = visit(written.path)
    tab.focus("#method")
    tab.keyboard.press("Tab")
    tab.keyboard.press("End")
    assert (tab.inner_text("#share"), tab.locator(".gone").count()) == ("100%", 0)
    tab.keyboard.press("Tab")
    tab.keyboard.press("ArrowRight")
    assert tab.inner_text("#detail").startswith("“[CLS]” is kept")
    assert "cell share" in tab.inner_text("#detail")


def test_it_fits_a_phone_in_light_and_dark(written, visit):
    colours = set()
    for scheme in ("light", "dark"):
        tab = visit(written.path, viewport={"width": 340, "height": 700}, color_scheme=scheme)
        tab.click("summary")
        assert tab.evaluate("document.documentElement.scrollWidth") == 340
        colours.add(tab.eval_on_selector("body", "e => getComputedStyle(e).backgroundColor"))
        colours.add(tab.eval_on_selector("svg text", "e => getComputedStyle(e).fill"))
    assert len(colours) == 4


def test_users_text_stays_text_in_the_page(nasty, visit, tmp_path):
    tab = visit(voroprune.report(nasty, tmp_path / "page.html", nasty).path)
    assert (tab.title(), tab.locator("img").count()) == ("voroprune report", 0)
    assert {'"><img src=x>', "\\x1b[31mred", "{{ 7*7 }}"} <= set(
        tab.locator("#tokens span").all_inner_texts()
    )
    assert "--qrels would add" in tab.inner_text("header")


def test_patches_show_as_a_grid_and_the_page_says_what_it_lacks(visit, tmp_path):
    docs = random_docs([26] * 14)
    tab = visit(voroprune.report(docs, tmp_path / "grid.html", grid="4x6+1").path)
    boxes = [span.bounding_box() for span in tab.locator(".grid span").all()]
    assert [len({box[axis] for box in boxes}) for axis in "yx"] == [4, 6]
    assert "--queries would" in tab.inner_text("header")
    tab = visit(voroprune.report(docs[:2], tmp_path / "plain.html").path)
    assert "Too few documents" in tab.inner_text("h1")
    assert "--vocabulary would" in tab.inner_text("main")
    with pytest.raises(InputError, match="needs 36 vectors"):
        voroprune.report(docs, tmp_path / "other.html", grid=(6, 6))


def test_the_page_stays_small_whatever_the_tokens_hold(rng, tmp_path):
    vectors = unit(rng.normal(size=(20 * 800, 4))).astype("f4")
    tokens = {"tokens": np.full(len(vectors), "\N{PILE OF POO}" * 99)}
    docs = Collection(vectors, [800] * 20, [f"{n}" * 500_000 for n in range(20)], tokens)
    size = voroprune.report(docs, tmp_path / "page.html").path.stat().st_size
    assert 3e6 < size < 5e6


def test_explain_agrees_with_shrink_and_with_maxsim(sample, method):
    docs, queries, _ = sample
    small = voroprune.shrink(docs, keep=0.25, method=method)
    found = voroprune.explain(
        docs, docs.ids[7], method=method, queries=queries, query=queries.ids[0]
    )
    assert [t.position for t in found.tokens if t.fate == "kept"] == small.positions[7].tolist()
    gone = len(found.tokens) - len(small[7])
    assert all((token.step > gone) == (token.fate == "kept") for token in found.tokens)
    assert sum(token.cell_share for token in found.tokens) == pytest.approx(1)
    ranking = voroprune.rank([docs[7]])
    assert found.tokens[ranking.order[0][3]].error == ranking.errors[0][3]
    for side, scores in ((docs, "score_before"), (small, "score_after")):
        exact = voroprune.maxsim(queries[:1], side[7:8]).item()
        assert sum(getattr(match, scores) for match in found.matches) == pytest.approx(
            exact, rel=1e-5
        )
    assert (found.matches[0].text, found.tokens[0].text) == ("[CLS]", "[CLS]")


def test_explain_counts_positions_with_padding():
    docs = [np.pad(doc, [(2, 0), (0, 0)]) for doc in random_docs([6, 6])]
    found = voroprune.explain(docs, 1, keep=0.5, grid=(2, 3), query=docs[1][4:5])
    assert ([token.position for token in found.tokens], found.matches[0].before) == (
        [2, 3, 4, 5, 6, 7],
        4,
    )
    assert str(found).count("#") == 1 + sum(token.fate == "kept" for token in found.tokens)


def test_users_text_stays_text_in_a_terminal_a_notebook_and_csv(nasty, command):
    voroprune.write(nasty, "docs.npz")
    for arguments in (
        ("explain", "docs.npz", nasty.ids[2]),
        ("shrink", "docs.npz", "out.npz", "--keep", 0.5),
    ):
        status, out, _ = command(*arguments)
        assert (status, "\x1b" in out) == (0, False)
    rows = list(csv.DictReader(io.StringIO(command("explain", "docs.npz", "=1+13", "--csv")[1])))
    assert {row["id"] for row in rows} == {"'=1+13"}
    assert {"'=1+1", '"><img src=x>'} <= {row["text"] for row in rows}
    for result in (voroprune.explain(nasty, nasty.ids[0]), voroprune.shrink(nasty, keep=0.5)):
        assert not re.search("<img|<script", result._repr_html_())
    assert "no id 'absent'" in command("explain", "docs.npz", "absent")[2]
