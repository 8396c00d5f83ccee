"""report.html and the manual beside it."""

import re
from html import unescape
from urllib.parse import unquote
from xml.etree import ElementTree

from torchlin.report.content import Printed, Report, Section
from torchlin.report.manual import STUDIES
from torchlin.report.mathml import mathml
from torchlin.report.page import manual, page
from torchlin.settings.objects import CONF
from torchlin.studies.worst_case.family import Band, Family, Law

FAMILY = Family([Band(Law(4, -0.75), Law(1), Law(1)), Band(Law(2e-7, -2), Law(1, 1.5), Law(0))], Law(1))


def page_of(section, warnings=(), files=()):
    return page(Report("<b>", "", [section], {}, Printed("", [], []), warnings), {}, files, "Mine", "<kbd>")


def test_users_text_stays_text_in_html():
    section = Section("a", "<i>", finding="<u> n^{-a_{1}}", table=[["x"], ["<script>"]], latex="\\[\n\\mbox{<em>}\n\\]")
    html = page_of(section, ["<s>"], ['a "#b.csv'])
    assert not any(tag in html for tag in ("<b></", "<i>", "<u>", "<script>", "<em>", "<s>", "<kbd>"))
    assert "n<sup>-a<sub>1</sub></sup>" in html and 'href="a%20%22%23b.csv"' in html


def test_every_link_leads_somewhere_within_the_folder(cli):
    outcome = cli("study=compare n=256 method=predict study.algos=[gd,sgd]")
    pages = {name: (outcome.folder / name).read_text(encoding="utf-8") for name in ("report.html", "manual.html")}
    links = {name: re.findall(r'href="([^"]*)"', html) for name, html in pages.items()}
    for name in pages:
        for path, _, anchor in (unquote(link).partition("#") for link in links[name] if "://" not in link):
            assert (outcome.folder / (path or name)).is_file(), path
            assert not anchor or f'id="{anchor}"' in pages[path or name], anchor
    wanted = {"results.csv", "table.tex", "summary.json", "figures/compare.pdf", "manual.html#studies-compare"}
    assert wanted <= set(links["report.html"]) and "runs-the-summary" in "".join(links["manual.html"])

    report = pages["report.html"]
    assert '<a href="#warnings">see the warnings</a>' in report
    listed = unescape(report.partition('id="warnings"')[2].partition("</section>")[0])
    assert listed.count("<p>") == len(outcome.result.summary["warnings"]) and "limit of its range" in listed


def test_the_manual_describes_every_study():
    classes = {re.search(r"_target_: .*\.(\w+)", path.read_text())[1] for path in CONF.glob("study/*.yaml")}
    html = manual()
    assert classes == set(STUDIES) and all(f'id="{anchor}"' in html for anchor in STUDIES.values())


def test_a_counterexample_is_typeset_and_its_latex_is_offered_to_copy():
    def read(node):
        parts = [node.text or "", *map(read, node)]
        signs = {"msup": "{1}^({2})", "msub": "{1}_({2})", "msubsup": "{1}_({2})^({3})"}
        return signs[node.tag].format(*parts) if node.tag in signs else "".join(parts)

    formula = ElementTree.fromstring(f"<div>{mathml(FAMILY.tex)}</div>")
    assert [list(map(read, row)) for row in formula.iter("mtr")] == [
        ["λ_(i)", "multiplicity", "λ_(i)(w_(i)^(∗))^(2)"],
        ["4n^(−3/4)", "1", "1"],
        ["2×10^(−7)n^(−2)", "⌊n^(3/2)⌋", "0"],
    ]
    assert "σ^(2)=1" in read(formula)
    setting = mathml(r"\[ \mbox{$\{$caf\'{e}\_\~{}:} \quad t(n) = \lceil n / \log n \rceil \]")
    assert read(ElementTree.fromstring(setting)) == "{café_~:t(n)=⌈n/logn⌉"
    html = page_of(Section("family", "", notes=[FAMILY.words], latex=FAMILY.tex))
    assert mathml(FAMILY.tex) in html and "4·n<sup>-3/4</sup>" in html
    assert f"to copy into a paper:</figcaption><pre>{FAMILY.tex}</pre>" in unescape(html)
