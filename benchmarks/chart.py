"""The bar chart on the performance page."""

NAMES = {"ledger": "Rerun Ledger", "dbos": "DBOS", "huey": "Huey", "absurd": "Absurd", "pgqueuer": "PgQueuer"}
LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 130, 440, 26


def write_chart(path, rates):
    """`rates` is executions a second, by heading and system. Each heading's bars have their own scale."""
    parts, y = ['<text x="16" y="26" font-weight="600">flaky-3: executions a second, every commit synced</text>'], 36
    for heading, by_system in rates.items():
        y += ROW_HEIGHT
        parts.append(f'<text x="16" y="{y}" fill="#57606a">{heading}</text>')
        for rate, system in sorted(((rate, system) for system, rate in by_system.items()), reverse=True):
            y += ROW_HEIGHT
            width, colour = BAR_WIDTH * rate / max(by_system.values()), "#1f6feb" if system == "ledger" else "#afb8c1"
            parts += [
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{NAMES[system]}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 14}" width="{width:.0f}" height="18" rx="2" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + width + 6:.0f}" y="{y}">{rate:,.0f}</text>',
            ]
        y += 8
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 70}" height="{y + 14}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">'
    path.write_text("\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]))
