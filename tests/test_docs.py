import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_examples_of_the_manual_run(command):
    names = {}
    page = (ROOT / "docs/usage.md").read_text("utf-8")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            status, _, err = command(*shlex.split(line)[1:])
            assert (status, err) == (0, ""), line
    assert Path("again.npz").read_bytes() == Path("first.npz").read_bytes()


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
