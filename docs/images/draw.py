"""Draw the pictures of docs/guide/plots.md from that page's own code."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1]

if __name__ == "__main__":
    page = (DOCS / "guide" / "plots.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace('plt.close("all")', ""), {})
    # The first figure's place on the page is taken by that of examples/churn.py.
    for number, name in zip(plt.get_fignums()[1:], ["region", "spread", "stream"], strict=True):
        plt.figure(number).savefig(DOCS / "images" / f"plot_{name}.png", dpi=90)
