"""The commands of the install guide, so that tests run what it says."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/operator/install.md"


def guides_lines(language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL)
    return "".join(blocks).splitlines()


def guides_grants():
    """Those on the API database."""
    return [line for line in guides_lines("sql") if line.startswith("GRANT") and " ON api." in line]
