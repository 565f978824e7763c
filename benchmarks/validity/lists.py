"""False certificates on least favourable lists."""

from benchmarks.power.samples import header, row
from tests.validity.lists import PROBLEMS, WAYS, list_is_false
from tests.validity.simulation import share_of


def main(runs=150):
    header("Way", *PROBLEMS)
    for way in (*WAYS, "no test"):
        shares = [share_of(list_is_false, runs, problem=each, way=way) for each in PROBLEMS]
        row(way, *(f"{share:.3f}" for share in shares))
