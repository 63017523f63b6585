"""A table as Markdown, and as plain text for a terminal."""

import math

from proficio.reporting.formats import escape_markdown
from proficio.reporting.tables.layout import Panel, Row, TableLayout

_MAX_STUB_LENGTH = 60


def format_markdown_table(layout: TableLayout) -> str:
    """Return one pipe table for each panel. Markdown has no spanners, so headers are joined."""
    blocks = [f"**{escape_markdown(layout.title)}**"] if layout.title else []
    for panel in layout.build_panels():
        headers = (": ".join(filter(None, header)) for header in panel.headers)
        lines = [
            list(map(escape_markdown, [panel.stub_header, *headers])),
            [":--", *["--:"] * len(panel.headers)],
            *(_format_markdown_row(row, len(panel.headers)) for row in panel.rows),
        ]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join([*blocks, *map(escape_markdown, layout.notes)]) + "\n"


def format_text_table(layout: TableLayout) -> str:
    """Return the table in fixed-width columns."""
    blocks = [layout.title, *map(_format_text_panel, layout.build_panels())]
    return "\n\n".join(filter(None, [*blocks, "\n".join(layout.notes)]))


def _format_markdown_row(row: Row, column_count: int) -> list[str]:
    label = escape_markdown(row.label)
    if row.kind == "heading":
        return [f"**{label}**", *[""] * column_count]
    indent = "\N{EM SPACE}" * row.is_indented
    # Stars after a number cannot open emphasis, so they need no escape.
    cells = (escape_markdown(c.text) if c.value is None else c.text for c in row.cells)
    return [indent + label, *cells]


def _format_text_panel(panel: Panel) -> str:
    columns = [_align_column(panel, index) for index in range(len(panel.headers))]
    widths = [max(map(len, column)) + 2 for column in columns]
    header_rows = panel.list_header_spans()
    for spans in reversed(header_rows):
        for text, start, stop in spans:
            shortfall = max(len(text) + 2 - sum(widths[start:stop]), 0)
            extra = math.ceil(shortfall / (stop - start))
            widths[start:stop] = [width + extra for width in widths[start:stop]]
    labels = ["  " * row.is_indented + row.label for row in panel.rows if row.cells]
    stub_width = min(max(map(len, [panel.stub_header, *labels])), _MAX_STUB_LENGTH)
    rule = "-" * (stub_width + sum(widths))

    lines = []
    for spans in header_rows:
        stub = panel.stub_header if spans is header_rows[-1] else ""
        texts = (text.center(sum(widths[start:stop])) for text, start, stop in spans)
        lines.append(stub.ljust(stub_width) + "".join(texts))
    lines.append(rule)
    data_rows = zip(labels, *columns, strict=True)
    for row in panel.rows:
        lines += [rule] * row.has_top_rule
        if not row.cells:
            lines.append(row.label)
            continue
        label, *cells = next(data_rows)
        if len(label) > stub_width:
            lines.append(label)
            label = ""
        lines.append(label.ljust(stub_width) + "".join(map(str.center, cells, widths, strict=True)))
    return "\n".join(line.rstrip() for line in [*lines, rule])


def _align_column(panel: Panel, index: int) -> list[str]:
    """Pad a column's texts to one length, with their decimal points above each other."""
    parts = panel.split_column(index)
    left = max(len(part.left) for part in parts.values())
    right = max(len(part.right) for part in parts.values())
    cells = (parts[cell.text] for cell in panel.get_column(index))
    return [part.left.rjust(left) + part.right.ljust(right) for part in cells]
