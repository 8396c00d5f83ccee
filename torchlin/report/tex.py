"""table.tex: plain ASCII that needs only booktabs, whatever the labels are."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import filterfalse

from torchlin.messages.labels import in_label, is_label
from torchlin.messages.wording import RAISED, lowered, typeset, typeset_table, without_empty_columns
from torchlin.report.content import Printed

_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon
phi chi psi omega"""
# The name of the command that sets each symbol in math mode. LaTeX has none for omicron.
SYMBOLS = {"±": "pm", "×": "times", "·": "cdot", "≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq"}
SYMBOLS |= {"∞": "infty", "∝": "propto", "→": "to", "√": "surd", "†": "dagger"}
SYMBOLS |= {chr(ord("α") + at): name for at, name in enumerate(_GREEK.split()) if name != "o"}
SYMBOLS |= {letter: SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"} | {"\\": "backslash"}

# The LaTeX for each character that can't be written as itself.
_LETTERS = {letter: f"$\\{name}$" for letter, name in SYMBOLS.items()} | {letter: f"\\{letter}" for letter in "#$%&_"}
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

ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}
# A number as Python writes it, such as 1.5e-07, that is no part of a word. The groups are 1.5 and -07.
_E_NOTATION = re.compile(r"(?<![\w.])(\d(?:\.\d+)?)e([+-]\d\d+)\b")
_VARIABLE = re.compile(r"(?<!\S)([A-Za-z](?= = )|^n$)")  # A letter that stands for a number, as in t = 100.
_LONGEST_UNBROKEN_CELL = 22  # A cell with more characters than this is set as a paragraph.


def _letter(letter: str) -> str:
    """Write one character in LaTeX. A character that LaTeX's own fonts lack is written as its code point."""
    if letter in _LETTERS or " " <= letter <= "~":
        return _LETTERS.get(letter, letter)
    if letter.isspace():
        return " "
    base, *marks = list(unicodedata.normalize("NFKD", letter))
    script = {"<super>": "^", "<sub>": "_"}.get(unicodedata.decomposition(letter).partition(" ")[0])
    if script and not marks and (base.isascii() or base == "−"):
        return f"${{}}{script}{{{base.replace('−', '-')}}}$"
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(letter):04X}]"


def _plain(words: str) -> str:
    hyphens_apart = re.sub("-(?=-)", "-\u200c", words)
    pieces = re.split(f"({RAISED.pattern})", hyphens_apart)  # Every second one is raised.
    return "".join(
        f"${{}}^{{{lowered(piece)}}}$" if place % 2 else "".join(map(_letter, piece))
        for place, piece in enumerate(pieces)
    )


def escaped(words: str) -> str:
    """Write text in LaTeX, with a number such as 1.5e-07 as a multiple of a power of ten."""
    words = unicodedata.normalize("NFC", typeset(words))
    latex, done = "", 0
    for match in filterfalse(in_label, _E_NOTATION.finditer(words)):
        mantissa, power = match.groups()
        latex += _plain(words[done : match.start()]) + f"${mantissa}\\times10^{{{int(power)}}}$"
        done = match.end()
    return latex + _plain(words[done:])


def _cell(words: str) -> str:
    """Write a cell in LaTeX. A long cell is broken into lines, so that the table keeps to the page."""
    latex = escaped(words) if is_label(words) else _VARIABLE.sub(r"$\1$", escaped(words))
    return latex if len(words) <= _LONGEST_UNBROKEN_CELL else f"\\parbox[t]{{10em}}{{\\raggedright {latex}\\strut}}"


def _tabular(table: Sequence[Sequence[str]]) -> str:
    """Write a table whose first row is its header."""
    cells = typeset_table(without_empty_columns(table))
    header, *rows = (" & ".join(map(_cell, row)) + r" \\" for row in cells)
    lines = [f"\\begin{{tabular}}{{@{{}}{'l' * len(cells[0])}@{{}}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _comment(words: str) -> str:
    """Text for one line of a comment, which is read as it stands. Only what is not plain ASCII is written in LaTeX."""
    return "".join(
        letter if " " <= letter <= "~" else _letter(letter) for letter in unicodedata.normalize("NFC", words)
    )


def table_tex(printed: Printed, warnings: Sequence[str]) -> str:
    """Write a study's tables, with its other text in comments. Its warnings are set, so that an author sees them."""
    texts = ["Needs the package booktabs.", printed.answer, *printed.heading, *printed.notes]
    comments = "".join(f"% {_comment(text)}\n" for text in texts)
    parts = list(map(_tabular, printed.for_paper or printed.tables))
    if warnings:
        parts.append("\\raggedright\n" + "".join(f"{escaped(f'Warning: {text}')}\\par\n" for text in warnings))
    body = "\n\\par\\medskip\\noindent\n".join(parts)
    return f"{comments}{{\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}\\noindent\n{body}}}\n"
