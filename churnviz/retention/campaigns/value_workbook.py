"""The realized value workbook. Every sum is a formula over visible inputs, with a cached value."""

import io
from dataclasses import dataclass

import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from churnviz.data.timestamps import format_iso_date
from churnviz.retention.campaigns import value_text
from churnviz.retention.campaigns.realized_value import RealizedValue, ValueEntry, ValueTotal
from churnviz.workspace.run import Run

_MEASUREMENTS = "Measurements"
_DEFINITIONS = {
    "Measurements": "One row for each campaign, action and horizon. Blue cells are inputs, and "
    "black cells are formulas. The other sheets add up these rows.",
    "Potential value": "The arm’s discounted lifetime margin if nobody had left by the horizon. "
    "Each held-out client is weighted by the odds of being treated, to mirror the treated.",
    "Value lost": "The part of the potential value that belongs to clients who left.",
    "Margin retained": "The hold-out’s loss rate less the treated’s, times the treated’s potential "
    "value.",
    "Earned so far": "The part of the margin retained that lies before the horizon.",
    "Intervals": "The 95% interval of a margin is an input from the estimator. Bounds do not add "
    "up, and do not follow an edited input.",
    "Plan promised": "The net value that the frozen plan forecast for the same treated clients.",
}


@dataclass(frozen=True)
class _Formula:
    template: str
    """`{Column}` stands for the cell of that column in the same row."""
    cached_value: float


type _Row = dict[str, str | float | _Formula | None]


def build_value_workbook(run: Run, value: RealizedValue) -> bytes:
    """Return the XLSX content. It contains no client ids."""
    latest = value.total.entries if value.total else ()
    measurements = [_build_measurement_row(entry, entry in latest) for entry in value.entries]
    columns = list(measurements[0]) if measurements else []

    def build_sum_row(labels: _Row, total: ValueTotal, **criteria: str) -> _Row:
        def get_range(name: str) -> str:
            letter = xl_col_to_name(columns.index(name))
            return f"{_MEASUREMENTS}!${letter}$2:${letter}${len(measurements) + 1}"

        def build_sum(name: str, amount: float | None) -> _Formula | None:
            # SUMIFS would read wildcards and operators in an action's key.
            tests = "*".join(f"({get_range(c)}={cell})" for c, cell in criteria.items())
            formula = f"=SUMPRODUCT({tests}*1,{get_range(name)})"
            return None if amount is None else _Formula(formula, amount)

        margin = build_sum("Margin retained", total.retained_margin.value)
        return labels | {
            "Cost": build_sum("Cost", total.cost),
            "Margin retained": margin,
            **_build_net_value_cells(total),
            "Earned so far": build_sum("Earned so far", total.earned_margin),
            "Plan promised": build_sum("Plan promised", total.planned_net_value),
        }

    actions = [
        build_sum_row({"Action": t.entries[0].action_name, "Key": key}, t, Key="{Key}", Latest="1")
        for key, t in value.by_action.items()
    ]
    if value.total:
        actions.append(build_sum_row({"Action": "Total", "Key": None}, value.total, Latest="1"))
    months = [
        build_sum_row(
            _build_labels(total.entries[0]),
            total,
            Month="{Month}",
            Key="{Key}",
            Horizon="{Horizon}",
        )
        for total in value.by_month.values()
    ]
    notes = {
        "Result": value_text.describe_realized_value(value),
        "Notes": " ".join([value_text.METHOD_NOTE, *value_text.list_value_notes(value)]),
        "Data": run.manifest.about.name + " (simulated)" * run.manifest.about.simulated,
        "As of": format_iso_date(run.manifest.as_of),
        "Run": run.id,
        "Leaving": f"A client {run.manifest.rule.description}.",
        "Currency": value.currency or "not given",
        **_DEFINITIONS,
    }
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        about: list[_Row] = [{"Item": item, "Text": text} for item, text in notes.items()]
        sheets = {"Actions": actions, "Months": months, _MEASUREMENTS: measurements, "About": about}
        for name, rows in sheets.items():
            if rows:
                _write_sheet(workbook, name, rows)
    return buffer.getvalue()


def _build_labels(entry: ValueEntry) -> _Row:
    horizon = value_text.format_horizon(entry.horizon)
    return {
        "Month": entry.month,
        "Action": entry.action_name,
        "Key": entry.action,
        "Horizon": horizon,
    }


def _build_measurement_row(entry: ValueEntry, is_latest: bool) -> _Row:
    row: _Row = {
        **_build_labels(entry),
        "Campaign": entry.campaign.name,
        "Latest": int(is_latest),
        "Treated clients": entry.treated_count,
        "Hold-out clients": entry.holdout_count,
    }
    for name, arm in {
        "Treated": entry.comparison.treated,
        "Hold-out": entry.comparison.holdout,
    }.items():
        potential, lost = f"{name} potential value", f"{name} value lost"
        row |= {potential: arm.value, lost: arm.value * arm.loss_rate}
        row[f"{name} loss rate"] = _Formula(f"={{{lost}}}/{{{potential}}}", arm.loss_rate)
    margin = "=({Hold-out loss rate}-{Treated loss rate})*{Treated potential value}"
    return {
        **row,
        "Cost": entry.cost,
        "Margin retained": _Formula(margin, entry.comparison.retained_margin),
        **_build_net_value_cells(ValueTotal((entry,))),
        "Earned so far": entry.earned_margin,
        "Plan promised": entry.planned_net_value,
    }


def _build_net_value_cells(total: ValueTotal) -> _Row:
    margin, net = total.retained_margin, total.net_value
    return {
        "Net value": _Formula("={Margin retained}-{Cost}", net.value) if net else None,
        "Net value, low": _Formula("={Margin, low}-{Cost}", net.low) if net else None,
        "Net value, high": _Formula("={Margin, high}-{Cost}", net.high) if net else None,
        "Margin, low": margin.low,
        "Margin, high": margin.high,
    }


def _write_sheet(workbook: xlsxwriter.Workbook, name: str, rows: list[_Row]) -> None:
    sheet = workbook.add_worksheet(name)
    sheet.freeze_panes(1, 0)
    header_format = workbook.add_format({"bold": True, "text_wrap": True, "bottom": 1})
    text_format = workbook.add_format({"text_wrap": True, "valign": "top"})
    for column, label in enumerate(rows[0]):
        sheet.set_column(column, column, {"Text": 110, "Action": 24, "Key": 24}.get(label, 16))
        sheet.write_string(0, column, label, header_format)
        is_count = label == "Latest" or label.endswith("clients")
        number = {"num_format": "0.000%" if "rate" in label else "#,##0" + ".00" * (not is_count)}
        formula_format = workbook.add_format(number)
        input_format = workbook.add_format(number | {"font_color": "blue"})
        for index, row in enumerate(rows, start=1):
            match row[label]:
                case _Formula(template, cached_value):
                    cells = {key: f"{xl_col_to_name(i)}{index + 1}" for i, key in enumerate(row)}
                    formula = template.format_map(cells)
                    sheet.write_formula(index, column, formula, formula_format, cached_value)
                case str(text):
                    sheet.write_string(index, column, text, text_format)
                case int() | float() as amount:
                    sheet.write_number(index, column, amount, input_format)
