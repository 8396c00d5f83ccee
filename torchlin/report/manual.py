"""manual.html: the pages of docs/ in one file. A report links to it, so its links need no network and no checkout."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from torchlin.settings.objects import CONF

DOCS = CONF.with_name("docs")
# The place in the manual that describes each built-in study, by the name of its class.
STUDIES = {
    "Compare": "studies-compare",
    "Rates": "studies-rates",
    "Collect": "studies-collect",
    "WorstCase": "worst_case",
    "Scaling": "model_size-scaling-laws",
    "Paper": "paper",
}
_NOT_FOR_USERS = ("architecture",)
_PICTURE = re.compile(r"^<img .*>$", re.MULTILINE)


def _anchor(page: str, heading: str = "") -> str:
    """The page's name, and the heading as a link in Markdown has it."""
    return "-".join(filter(None, [page, re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")]))


def _relink(words: Token, page: str, pages: list[str]) -> None:
    """Point the links to their places in the one file. A link to any other file keeps only its text."""
    kept = [child for child in words.children or () if child.type != "image"]
    for link in (child for child in kept if child.type == "link_open"):
        address = str(link.attrs.pop("href"))
        path, _, heading = address.partition("#")
        if (target := path.removesuffix(".md") or page) in pages:
            link.attrs["href"] = f"#{_anchor(target, heading)}"
        elif "://" in address:
            link.attrs["href"] = address
    words.children = kept


@cache
def manual_pages() -> dict[str, tuple[str, Markup]]:
    """The title and the HTML of each page, without its pictures, by the page's anchor."""
    markdown, found = MarkdownIt("js-default"), {}
    pages = sorted(path.stem for path in DOCS.glob("*.md") if path.stem not in _NOT_FOR_USERS)
    for page in pages:
        tokens = markdown.parse(_PICTURE.sub("", (DOCS / f"{page}.md").read_text(encoding="utf-8")))
        for place, token in enumerate(tokens):
            if token.type == "heading_open":
                token.attrs["id"] = _anchor(page, tokens[place + 1].content)
            elif token.type == "inline":
                _relink(token, page, pages)
        found[page] = tokens[1].content, Markup(markdown.renderer.render(tokens, markdown.options, {}))
    return found
