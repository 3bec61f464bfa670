"""Draw the front in the manual's page on tuning, by running that page's first example."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    page = (DOCS / "tuning.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    pyplot.savefig(DOCS / "front.png", dpi=110)


if __name__ == "__main__":
    main()
