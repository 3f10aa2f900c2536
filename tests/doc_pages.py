"""The README and the pages of docs/, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]

_BLOCK = r"^```(\w*)\n(.*?)^```$"
_COMMAND_IN_TABLE = r"(?<=\| )`(torchrl-ext train [^`\n]+)`(?= \|)"
_FILE_NAME = re.compile(r"# ([\w/.-]+\.\w+)\n")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(_BLOCK, "", text_of(page), flags=re.MULTILINE | re.DOTALL)


def _blocks(page):
    found = re.findall(f"{_BLOCK}|{_COMMAND_IN_TABLE}", text_of(page), re.MULTILINE | re.DOTALL)
    return [("bash", cell) if cell else (language, code) for language, code, cell in found]


def save_files(page):
    """Those blocks whose first line is a comment with a path."""
    for _, code in _blocks(page):
        if name := _FILE_NAME.match(code):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(code, encoding="utf-8")


def steps_of(page):
    """In order, each bash command and each Python block that is not a file, with its language."""
    for language, code in _blocks(page):
        if language == "bash":
            yield from (("bash", line) for line in code.replace("\\\n", "").splitlines() if line)
        elif language == "python" and not _FILE_NAME.match(code):
            yield language, code
