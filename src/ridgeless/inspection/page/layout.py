"""The base layout and the style sheet of every page that ridgeless writes: a model's report and the lab's."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2

from ridgeless.tables.escape import spell_controls


def page_environment(package: str) -> jinja2.Environment:
    """Load the `templates` folder of `package`, whose pages extend "layout.html.jinja". All values are escaped."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("ridgeless.inspection.page")])
    return jinja2.Environment(loader=loader, autoescape=True, finalize=_printable)


def render_page(environment: jinja2.Environment, template: str, values: Mapping[str, Any]) -> str:
    """Return one self-contained page, without the blank lines that a template's statements leave."""
    page = environment.get_template(template).render(values)
    return re.sub(r"\n\s*\n", "\n", page).lstrip()


def _printable(value: Any) -> Any:
    # Markup is a subclass of str, and must stay as it is.
    return spell_controls(value) if type(value) is str else value
