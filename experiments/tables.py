"""Prints a study's table as Markdown, and saves it under results/."""

from pathlib import Path

RESULTS = Path(__file__).parent.parent / "results"


def publish(name, table):
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy(object, na_value="")]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
    print(text, flush=True)
