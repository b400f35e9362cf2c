"""Self-contained HTML pages. The page NAME is templates/NAME.html.j2, NAME.css and NAME.js.

Each extends the `base` files, which have the layout, the themes, tables and charts.
"""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ftkit import __version__
from ftkit.terminal import escape_control_characters

JSON_SETTINGS = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}


def _read_assets(name: str, extension: str) -> str:
    directory = files(__name__) / "templates"
    return "".join(
        (directory / f"{stem}.{extension}").read_text("utf-8") for stem in ("base", name)
    )


def _compute_csp_hash(source: str) -> str:
    return f"sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def render_page(name: str, data: dict[str, Any], **context: Any) -> str:
    """Render a page. `data` is the script's constant of that name; `context` is the template's.

    The Content-Security-Policy allows only the page's own script and style sheet, and no request.
    """
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = JSON_SETTINGS
    environment.filters |= {"csp_hash": _compute_csp_hash, "format_number": format}
    page = environment.get_template(f"{name}.html.j2").render(
        context,
        data=data,
        style=_read_assets(name, "css"),
        script=_read_assets(name, "js"),
        version=__version__,
    )
    return escape_control_characters(page)  # which include the surrogates of invalid UTF-8
