"""report.html: one file that needs no network."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup, escape

from torchlin.report.content import Section


def _formula(text: str) -> Markup:
    html, count = re.sub(r"(\d)e\+?(-?)0?(\d+)", r"\1×10^{\2\3}", str(escape(text))), 1
    while count:  # From the innermost braces outward.
        html, count = re.subn(
            r"([_^])\{([^{}]*)\}",
            lambda m: "<{0}>{1}</{0}>".format("sub" if m[1] == "_" else "sup", m[2]),
            html,
        )
    return Markup(html)


def page(title: str, introduction: str, sections: Sequence[Section], pngs: Mapping[str, bytes]) -> str:
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["formula"] = _formula
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    images = {name: base64.b64encode(png).decode() for name, png in pngs.items()}
    return template.render(title=title, introduction=introduction, sections=sections, images=images)
