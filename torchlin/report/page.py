"""report.html, which holds its own figures and needs no network, and the manual.html beside it."""

import base64
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup, escape

from torchlin import __version__
from torchlin.messages.labels import rewritten
from torchlin.messages.wording import typeset, typeset_table
from torchlin.report.content import SEE_WARNINGS, Report
from torchlin.report.manual import STUDIES, manual_pages
from torchlin.report.mathml import mathml

_E_NOTATION = re.compile(r"(\d)e\+?(-?)0?(\d+)")  # In 1.5e-07, the groups are the digit 5, the minus and the 7.
_PLAIN_POWER = re.compile(r"\^(?:(-?\d+(?:\.\d+)?)|\((-?\d+/\d+)\))")  # As in n^-0.5 or n^(-1/2).
_INNERMOST_SCRIPT = re.compile(r"([_^])\{([^{}]*)\}")  # An index _{…} or a power ^{…} with no braces inside.
_CONTENTS = {
    "results.csv": "a row for each measurement",
    "table.tex": "the tables in LaTeX",
    "summary.json": "the main results and all settings",
    "family.tex": "the counterexample's formula in LaTeX",
}


class Picture(NamedTuple):
    """A figure as PNG files, for a wide screen and for a narrow one."""

    wide: bytes
    narrow: bytes


def _script_tag(match: re.Match[str]) -> str:
    tag = "sub" if match[1] == "_" else "sup"
    return f"<{tag}>{match[2]}</{tag}>"


def _formula(text: str) -> Markup:
    """Escape the text as HTML, and set x^{a}, x_{a} and numbers such as 1.5e-07 with powers and indices."""
    html = rewritten(_E_NOTATION, r"\1×10^{\2\3}", rewritten(_PLAIN_POWER, r"^{\1\2}", str(escape(typeset(text)))))
    while (tagged := rewritten(_INNERMOST_SCRIPT, _script_tag, html)) != html:
        html = tagged
    return Markup(html)


@cache
def _templates() -> Environment:
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    environment.filters |= {"formula": _formula, "typeset": typeset, "typeset_table": typeset_table, "mathml": mathml}
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    link = Markup('<a href="#warnings">{}</a>').format(SEE_WARNINGS)
    environment.globals |= {"SEE_WARNINGS": SEE_WARNINGS, "link_to_warnings": link, "CONTENTS": _CONTENTS}
    return environment


def page(report: Report, pictures: Mapping[str, Picture], files: Sequence[str], study: str, command: str) -> str:
    """`files` are those to link to, `study` is the name of the study's class, and `command` made the report."""
    shown = vars(report) | {"answer": report.printed.answer, "pictures": pictures, "files": files, "command": command}
    return _templates().get_template("page.html").render(shown, topic=STUDIES.get(study, "studies"))


def manual() -> str:
    title = f"The manual of torchlin {__version__}"
    return _templates().get_template("manual.html").render(title=title, pages=manual_pages())
