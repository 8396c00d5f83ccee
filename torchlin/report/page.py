"""report.html: one file that needs no network."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup, escape

from torchlin.messages.wording import typeset, typeset_table
from torchlin.report.content import Section

_E_NOTATION = re.compile(r"(\d)e\+?(-?)0?(\d+)")  # In 1.5e-07, the groups are the digit 5, the minus and the 7.
_PLAIN_POWER = re.compile(r"\^(?:(-?\d+(?:\.\d+)?)|\((-?\d+/\d+)\))")  # As in n^-0.5 or n^(-1/2).
_INNERMOST_SCRIPT = re.compile(r"([_^])\{([^{}]*)\}")  # An index _{…} or a power ^{…} with no braces inside.


def _script_tag(match: re.Match[str]) -> str:
    tag = "sub" if match[1] == "_" else "sup"
    return f"<{tag}>{match[2]}</{tag}>"


def _formula(text: str) -> Markup:
    """Escape the text as HTML, and set x^{a}, x_{a} and numbers such as 1.5e-07 with powers and indices."""
    html = _E_NOTATION.sub(r"\1×10^{\2\3}", _PLAIN_POWER.sub(r"^{\1\2}", str(escape(typeset(text)))))
    while _INNERMOST_SCRIPT.search(html):
        html = _INNERMOST_SCRIPT.sub(_script_tag, html)
    return Markup(html)


def page(
    title: str,
    introduction: str,
    sections: Sequence[Section],
    pngs: Mapping[str, bytes],
    answer: str = "",
    narrow: Mapping[str, bytes] | None = None,
) -> str:
    """`narrow` has other pictures of the figures, for a narrow screen."""
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters |= {"formula": _formula, "typeset": typeset, "typeset_table": typeset_table}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    images, stacked = (
        {name: base64.b64encode(png).decode() for name, png in each.items()} for each in (pngs, narrow or {})
    )
    return template.render(
        title=title, answer=answer, introduction=introduction, sections=sections, images=images, narrow=stacked
    )
