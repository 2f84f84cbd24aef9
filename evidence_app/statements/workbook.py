"""A statement as a workbook in which every dollar is a formula. Each figure has a sheet of its own."""

import io
from typing import Any

import xlsxwriter

from evidence_app.statements.verification import SECTIONS, figure_at
from evidence_app.statements.wording import caveats_of, facts_of

_USD = "$#,##0.00########;-$#,##0.00########"
_TEXT_FIELDS = ("line", "project", "kind", "provider", "model", "item")
_HEADINGS = (*map(str.capitalize, _TEXT_FIELDS), "Count", "Rate", "Uncached rate", "Per", "USD", "Basis", "Tier")


def workbook(statement: Any) -> bytes:
    output = io.BytesIO()
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(output, options) as book:
        styles = {
            "title": book.add_format({"bold": True, "font_size": 14}),
            "heading": book.add_format({"bold": True, "bottom": 1}),
            "usd": book.add_format({"num_format": _USD, "valign": "top"}),
            "total": book.add_format({"num_format": _USD, "bold": True}),
            "count": book.add_format({"num_format": "#,##0"}),
            "prose": book.add_format({"text_wrap": True, "valign": "top"}),
        }
        _summary(book.add_worksheet("Summary"), statement, styles)
        for section, title in SECTIONS.items():
            _lines(book.add_worksheet(title), statement, section, styles)
    return output.getvalue()


def _summary(sheet: Any, statement: Any, styles: dict[str, Any]) -> None:
    for columns, width in (("A:A", 24), ("B:C", 20), ("D:D", 10), ("E:F", 58), ("G:H", 20)):
        sheet.set_column(columns, width)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.write_string(0, 0, f"TokenTriage statement {statement['id']}: {statement['title']}", styles["title"])
    sheet.write_string(1, 0, statement["note"])
    restates = statement["restates"]
    headings = ["Figure", "From its lines", "As closed", "Check", "Basis", "Estimates and exclusions"]
    if restates:
        headings += [f"In statement {restates['id']}", "Change"]
    sheet.write_row(3, 0, headings, styles["heading"])
    for row, (section, title) in enumerate(SECTIONS.items(), 4):
        figure, cell = figure_at(statement["figures"], section), row + 1
        sheet.set_row(row, 48)
        sheet.write_string(row, 0, title, styles["prose"])
        sheet.write_formula(row, 1, f"='{title}'!B2", styles["usd"], float(figure["usd"]))
        sheet.write_number(row, 2, figure["usd"], styles["usd"])
        check = f'=IF(ABS(B{cell}-C{cell})<=0.000000001*MAX(1,ABS(C{cell})),"agrees","DIFFERS")'
        sheet.write_formula(row, 3, check, styles["prose"], "agrees")
        sheet.write_string(row, 4, figure["basis"], styles["prose"])
        sheet.write_string(row, 5, " ".join(caveats_of(figure)), styles["prose"])
        if restates:
            move = restates["differences"][section]
            sheet.write_number(row, 6, move["before"]["usd"], styles["usd"])
            sheet.write_formula(row, 7, f"=C{cell}-G{cell}", styles["usd"], float(move["change"]["usd"]))
    for row, (name, value) in enumerate(facts_of(statement), len(SECTIONS) + 5):
        sheet.write_string(row, 0, name)
        sheet.write_string(row, 1, value)


def _lines(sheet: Any, statement: Any, section: str, styles: dict[str, Any]) -> None:
    lines, figure = statement["lines"][section], figure_at(statement["figures"], section)
    for columns, width in (("A:B", 22), ("C:D", 12), ("E:E", 30), ("F:K", 16), ("L:M", 32)):
        sheet.set_column(columns, width)
    sheet.write_string(0, 0, SECTIONS[section], styles["title"])
    sheet.write_string(1, 0, "Total")
    sheet.write_formula(1, 1, f"=SUM(K5:K{max(len(lines), 1) + 4})", styles["total"], float(figure["usd"]))
    sheet.write_string(1, 2, " ".join([f"{figure['basis']}.", *caveats_of(figure)]))
    sheet.write_row(3, 0, _HEADINGS, styles["heading"])
    sheet.freeze_panes(4, 0)
    for row, line in enumerate(lines, 4):
        for column, name in enumerate(_TEXT_FIELDS):
            sheet.write_string(row, column, line[name] or "")
        unit, per = ("usd_per_mtok", 1_000_000) if "usd_per_mtok" in line else ("usd_per_call", 1)
        sheet.write_number(row, 6, line["count"], styles["count"])
        sheet.write_number(row, 7, line[unit], styles["usd"])
        rate = f"H{row + 1}"
        if f"uncached_{unit}" in line:
            sheet.write_number(row, 8, line[f"uncached_{unit}"], styles["usd"])
            rate = f"(I{row + 1}-{rate})"
        sheet.write_number(row, 9, per, styles["count"])
        sheet.write_formula(row, 10, f"=G{row + 1}*{rate}/J{row + 1}", styles["usd"], float(line["usd"]))
        sheet.write_row(row, 11, (line["basis"], line.get("tier")))  # Not all statements were closed with a tier.
