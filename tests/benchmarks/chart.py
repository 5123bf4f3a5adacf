import math

COLOURS = ["#9a6700", "#8250df", "#bf3989", "#1a7f37", "#0550ae", "#6e7781"]
LEFT, RIGHT, TOP, BOTTOM = 60, 560, 40, 300


def chart(curves):
    """CPU per step against run length, on a log scale, as SVG. A point is a hundred steps."""
    milliseconds = [1000 * value for curve in curves.values() for value in curve]
    low, high = math.floor(math.log10(min(milliseconds))), math.ceil(math.log10(max(milliseconds)))

    def y(ms):
        return round(BOTTOM - (math.log10(ms) - low) / (high - low) * (BOTTOM - TOP), 1)

    def x(step):
        return LEFT + (step - 100) / 900 * (RIGHT - LEFT)

    parts = [
        f'<rect width="720" height="345" fill="#fff"/><text x="{LEFT}" y="22">CPU '
        "milliseconds a step (log scale)</text>"
    ]
    for ms in (10.0**power for power in range(low, high + 1)):
        parts.append(
            f'<path d="M{LEFT},{y(ms)} H{RIGHT}" stroke="#ddd"/><text x="{LEFT - 8}" '
            f'y="{y(ms) + 4}" text-anchor="end">{ms:g}</text>'
        )
    parts += [
        f'<text x="{x(step):.0f}" y="{BOTTOM + 18}" text-anchor="middle">{step:,}</text>'
        for step in range(100, 1001, 300)
    ]
    parts.append(
        f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 38}" text-anchor="middle">steps so far</text>'
    )
    label_y = 0
    for (name, curve), colour in zip(
        sorted(curves.items(), key=lambda item: -item[1][-1]), COLOURS, strict=True
    ):
        points = " ".join(f"{x(100 * n):.0f},{y(1000 * value)}" for n, value in enumerate(curve, 1))
        label_y = max(y(1000 * curve[-1]) + 4, label_y + 15)
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" '
            f'stroke-width="{3 if name == "agentrt" else 1.5}"/>'
        )
        parts.append(f'<text x="{RIGHT + 8}" y="{label_y:.0f}" fill="{colour}">{name}</text>')
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 345" '
        'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )
