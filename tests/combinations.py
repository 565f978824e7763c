"""Write the manual's table of which features combine: python -m tests.combinations"""

from ltt_sklearn._engine._support import FEATURES, REFUSED
from tests.helpers import ROOT

PAGE = ROOT / "docs" / "guide" / "combinations.md"


def make_table():
    rows = [["", *FEATURES.values()], ["---"] * (len(FEATURES) + 1)]
    for name, refused in REFUSED.items():
        cells = {feature: "no" if feature in refused else "yes" for feature in FEATURES}
        if name.startswith("ConformalSelector") or name.endswith("with delta"):
            cells["expectation"] = "n/a"
        rows.append([name, *cells.values()])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def updated_page():
    before, _, rest = PAGE.read_text("utf-8").partition("\n\n|")
    after = rest.partition("\n\n")[2]
    return f"{before}\n\n{make_table()}\n{after}"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), "utf-8")
