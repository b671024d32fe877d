"""Fills the HTML templates in `page/`. Each page is a single, self-contained file."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np

from jaxlogic.explain.counted import figure, percent
from jaxlogic.files.atomic import replacing_file
from jaxlogic.models.base import Folder
from jaxlogic.version import __version__

_SCRIPTS = ("state.js", "tables.js", "rules.js", "card.js", "rows.js", "views.js")


def number(value: float | None) -> str:
    """Formats a number for a table cell. A missing value gives an empty string."""
    if value is None or value != value:
        return ""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if abs(value) >= 1000:  # As `figure` in tables.js, so that every view gives the same amount.
        return f"{value:,.0f}"
    return f"{value:.3f}" if 0.001 <= abs(value) < 100 else figure(value)


def share(value: float | None) -> str:
    """Formats a share as a percentage for a table cell. A missing value gives an empty string."""
    return (
        ""
        if value is None or value != value
        else percent(value).replace("over ", ">").replace("under ", "<")
    )


def render_page(template: str, values: Mapping[str, object], path: Folder | None) -> str:
    """Returns the page's HTML, and also writes it to `path` if that is given."""
    import jinja2

    files = resources.files(__package__) / "page"
    loader = jinja2.PackageLoader(__package__, "page")
    script = "\n".join((files / name).read_text("utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": number, "share": share, "figure": figure}
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "ensure_ascii": False,
        "allow_nan": False,
    }
    html = environment.get_template(template).render(
        values,
        version=__version__,
        style=(files / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    if path is not None:
        with replacing_file(Path(path)) as draft:
            draft.write_text(html, "utf-8", "backslashreplace", newline="")
    return html
