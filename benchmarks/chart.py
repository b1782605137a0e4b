"""The chart of Headrace's lead over the best peer."""

import math
from html import escape

_LEFT, _WIDTH, _ROW = 220, 420, 30


def bars(rows: list[tuple[str, float, str]]) -> str:
    """Rows are a title, a ratio and the peer's name. The scale is logarithmic, from level to 1,000 times."""
    height = _ROW * len(rows) + 44

    def x(ratio: float) -> float:
        return _LEFT + _WIDTH * max(math.log10(ratio), 0) / 3

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="780" height="{height}" rx="6" fill="#fff"/>',
    ]
    for tick in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(tick):.0f} 10V{height - 28}" stroke="#d0d7de"/>')
        parts.append(f'<text x="{x(tick):.0f}" y="{height - 10}" text-anchor="middle" fill="#57606a">{tick:,}x</text>')
    for row, (title, ratio, peer) in enumerate(rows):
        top = 14 + row * _ROW
        parts.append(f'<text x="{_LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(title)}</text>')
        parts.append(f'<rect x="{_LEFT}" y="{top}" width="{x(ratio) - _LEFT:.0f}" height="20" rx="2" fill="#0b7285"/>')
        parts.append(f'<text x="{x(ratio) + 8:.0f}" y="{top + 15}">{ratio:.1f}x {escape(peer)}</text>')
    return "\n".join([*parts, "</svg>\n"])
