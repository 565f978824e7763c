"""How often the advice of required_sample_size leads to a certificate."""

from tests.validity.planning import PLANS, follow_plan


def main(runs=1000):
    print("| Plan | True value | Rows that count | Certified |\n|---|---|---|---|")
    for plan in PLANS:
        print("| {} | {} | {:,} | {:.2f} |".format(plan[0], plan[2], *follow_plan(plan, runs)))
