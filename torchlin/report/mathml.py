"""Our own displayed formulas, from LaTeX to MathML, which a browser typesets with no network and no script."""

import re
import unicodedata
from collections import deque

from markupsafe import Markup, escape

from torchlin.report.tex import ACCENTS, SYMBOLS

_TOKEN = re.compile(r"\\(?:begin|end)\{array\}(?:\{[lcr]+\})?|\\[A-Za-z]+|\\.|\d+(?:\.\d+)?|.", re.DOTALL)
_SIGNS = {f"\\{name}": sign for sign, name in SYMBOLS.items()}
_SIGNS |= {r"\lfloor": "⌊", r"\rfloor": "⌋", r"\lceil": "⌈", r"\rceil": "⌉", "-": "−", "*": "∗"}
_SIGNS |= {r"\ss": "ß", r"\o": "ø", r"\O": "Ø", r"\l": "ł", r"\L": "Ł", r"\ae": "æ", r"\dots": "…"}
_MARKS = {f"\\{name}": mark for mark, name in ACCENTS.items()}
_SPACES = {r"\,": "0.17em", r"\ ": "0.3em", r"\quad": "1em", r"\qquad": "2em"}
_CELL_ENDS = ("&", r"\\", r"\end{array}")

Tokens = deque[str]


def _row(tokens: Tokens, ends: tuple[str, ...]) -> str:
    """Take the tokens before the first of `ends`."""
    parts = []
    while tokens and tokens[0] not in ends:
        if tokens[0].isspace() or tokens[0] == r"\hline":  # The page's style rules off a table's head.
            tokens.popleft()
        else:
            parts.append(_with_scripts(tokens))
    return f"<mrow>{''.join(parts)}</mrow>"


def _with_scripts(tokens: Tokens) -> str:
    base, scripts = _atom(tokens), {}
    while tokens and tokens[0] in ("_", "^"):
        sign = tokens.popleft()
        scripts[sign] = _atom(tokens)
    if not scripts:
        return base
    tag = "m" + ("sub" if "_" in scripts else "") + ("sup" if "^" in scripts else "")
    return f"<{tag}>{base}{scripts.get('_', '')}{scripts.get('^', '')}</{tag}>"


def _table(tokens: Tokens) -> str:
    rows, cells, end = [], [], ""
    while end != r"\end{array}":
        cells.append(_row(tokens, _CELL_ENDS))
        if (end := tokens.popleft()) != "&":
            if cells != ["<mrow></mrow>"]:
                rows.append("".join(f"<mtd>{cell}</mtd>" for cell in cells))
            cells = []
    return f"<mtable>{''.join(f'<mtr>{row}</mtr>' for row in rows)}</mtable>"


def _words(tokens: Tokens) -> str:
    """Take a group in braces as text."""
    words, depth = "", 0
    while True:
        token = tokens.popleft()
        depth += (token == "{") - (token == "}")
        if not depth:
            return unicodedata.normalize("NFC", words).replace(" ", "\N{NO-BREAK SPACE}")
        if token in _MARKS and tokens[1] != "}":  # An accent, whose letter follows in braces.
            tokens[1] += _MARKS[token]
        elif token not in ("{", "}", "$"):
            words += _SIGNS[token] if token in _SIGNS and len(token) > 1 else token.removeprefix("\\")


def _atom(tokens: Tokens) -> str:
    token = tokens.popleft()
    if token == "{":
        group = _row(tokens, ("}",))
        tokens.popleft()
        return group
    if token.startswith(r"\begin"):
        return _table(tokens)
    if token == r"\mbox":
        return f"<mtext>{escape(_words(tokens))}</mtext>"
    if token == r"\log":
        return '<mo lspace="0.17em" rspace="0.17em">log</mo>'
    if token in _SPACES:
        return f'<mspace width="{_SPACES[token]}"></mspace>'
    sign = _SIGNS.get(token, token)
    if sign[0].isdigit():
        return f"<mn>{sign}</mn>"
    is_letter = sign.isalpha() or sign == "/"  # As in TeX, a slash gets no space around it.
    return f"<mi>{sign}</mi>" if is_letter else f'<mo stretchy="false">{escape(sign)}</mo>'


def mathml(latex: str) -> Markup:
    r"""Typeset each \[…\] of the text. A command that is not known here is shown as it is written."""
    formulas = re.findall(r"^\\\[(.*?)\\\]$", latex, re.DOTALL | re.MULTILINE)
    return Markup("".join(f'<math display="block">{_row(deque(_TOKEN.findall(each)), ())}</math>' for each in formulas))
