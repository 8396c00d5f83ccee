"""table.tex: plain ASCII that needs only booktabs, whatever the labels are."""

import re
import unicodedata
from collections.abc import Sequence

from torchlin.report.content import Printed

_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon
phi chi psi omega"""
_SYMBOLS = dict(
    zip(
        "±×·≤≥≈≠∞∝→√†",
        ["pm", "times", "cdot", "leq", "geq", "approx", "neq", "infty", "propto", "to", "surd", "dagger"],
        strict=True,
    )
)
_SYMBOLS |= {chr(ord("α") + at): name for at, name in enumerate(_GREEK.split()) if name != "o"}
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"} | {"\\": "backslash"}
_LETTERS = {letter: f"$\\{name}$" for letter, name in _SYMBOLS.items()} | {letter: f"\\{letter}" for letter in "#$%&_"}
_LETTERS |= {letter: f"${letter}$" for letter in "<>|"} | {"{": r"$\{$", "}": r"$\}$", "−": "$-$"}
_LETTERS |= {"~": r"\~{}", "^": r"\^{}", '"': "''", "`": "{`}", "’": "'", "–": "--", "—": "---", "…": r"\dots{}"}
_LETTERS |= {
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "æ": r"\ae{}",
}
_LETTERS |= {"[": "{[}", "*": "{*}"}  # After a row's end they would be its options.
_LETTERS |= {"\u200c": "{}"}  # It keeps two hyphens from becoming a dash.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def _letter(letter: str) -> str:
    """One that LaTeX's own fonts lack is given by its code point."""
    if letter in _LETTERS or " " <= letter <= "~":
        return _LETTERS.get(letter, letter)
    if letter.isspace():
        return " "
    base, *marks = list(unicodedata.normalize("NFKD", letter))
    script = {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(letter).partition(" ")[0])
    if script and not marks and (base.isascii() or base == "−"):
        return f"${{}}{script}{{{base.replace('−', '-')}}}$"
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(letter):04X}]"


def _escaped(words: str) -> str:
    """Our own numbers, such as 1.5e-07, get their powers of ten."""
    parts = re.split(r"(?<![\w.])(\d(?:\.\d+)?)e([+-]\d\d+)\b", unicodedata.normalize("NFC", words))
    plain = ["".join(map(_letter, re.sub("-(?=-)", "-\u200c", part))) for part in parts[::3]]
    numbers = [
        f"${mantissa}\\times10^{{{int(power)}}}$" for mantissa, power in zip(parts[1::3], parts[2::3], strict=True)
    ]
    return "".join(text + number for text, number in zip(plain, [*numbers, ""], strict=True))


def _cell(words: str) -> str:
    """A long one is broken into lines, so that the table keeps to the page."""
    return _escaped(words) if len(words) <= 22 else f"\\parbox[t]{{10em}}{{\\raggedright {_escaped(words)}\\strut}}"


def _tabular(table: Sequence[Sequence[str]]) -> str:
    used = [column for column in zip(*table, strict=True) if any(column[1:])]
    header, *rows = (" & ".join(map(_cell, row)) + r" \\" for row in zip(*used, strict=True))
    lines = [f"\\noindent\\begin{{tabular}}{{@{{}}{'l' * len(used)}@{{}}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def table_tex(printed: Printed, warnings: Sequence[str]) -> str:
    """The warnings are there to be read before they are deleted."""
    notes = [*printed.heading, *printed.notes, *(f"Warning: {warning}" for warning in warnings)]
    parts = [*map(_tabular, printed.tables), "\\raggedright\n" + "".join(f"{_escaped(note)}\\par\n" for note in notes)]
    body = "\n\\par\\medskip\n".join(parts)
    return f"% Needs \\usepackage{{booktabs}}.\n{{\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}\n{body}}}\n"
