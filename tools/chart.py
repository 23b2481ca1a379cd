"""Draws docs/speedups.svg from the table of kernel speed-ups in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, PLOT_WIDTH, ROW = 210, 440, 24


def chart() -> str:
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    found = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", page, re.M)
    rows = sorted(((float(mean), name) for name, _, mean in found), reverse=True)
    scale, bottom = PLOT_WIDTH / rows[0][0], 40 + ROW * len(rows)
    shapes = [
        '<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="13"'
        f' fill="#24292f" viewBox="0 0 {LEFT + PLOT_WIDTH + 60} {bottom + 26}">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Speed-up over the faster of eager PyTorch and'
        " torch.compile, geometric mean</text>",
    ]
    for index, (speedup, name) in enumerate(rows):
        y, width = 40 + ROW * index, round(speedup * scale)
        shapes += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width}" height="17" fill="#3b78b5"/>',
            f'<text x="{LEFT + width + 6}" y="{y + 13}">{speedup:.2f}</text>',
        ]
    level = round(LEFT + scale)
    shapes += [
        f'<path d="M{level} 34V{bottom}" stroke="#24292f" stroke-dasharray="4 3"/>',
        f'<text x="{level}" y="{bottom + 16}" text-anchor="middle">level</text>',
    ]
    return "\n".join([*shapes, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speedups.svg").write_text(chart())
