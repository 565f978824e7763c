"""Draw the pictures of the manual's pages from their own code."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1]
# Each page's last figures. The first of plots.md gives its place to that of examples/churn.py.
PICTURES = {"guide/plots.md": ["region", "spread", "stream"], "recipes/prompts.md": ["race"]}

if __name__ == "__main__":
    for path, names in PICTURES.items():
        page = (DOCS / path).read_text(encoding="utf-8")
        code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
        exec(code.replace('plt.close("all")', ""), {})
        for number, name in zip(plt.get_fignums()[-len(names) :], names, strict=True):
            plt.figure(number).savefig(DOCS / "images" / f"plot_{name}.png", dpi=90)
