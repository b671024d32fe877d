"""The ways to choose a row's rule. Each is one module behind the `Selector` protocol.

To add one, write its module, give the setting `selector` its name, and list its class here.
"""

from jaxlogic.config import Settings
from jaxlogic.selectors.book_selector import BookSelector
from jaxlogic.selectors.generator_selector import GeneratorSelector
from jaxlogic.selectors.interface import Selector
from jaxlogic.selectors.list_selector import ListSelector
from jaxlogic.selectors.search_selector import SearchSelector

_OPEN: dict[str, type[Selector]] = {"generator": GeneratorSelector, "search": SearchSelector}
_CLOSED: dict[str, type[Selector]] = {"list": ListSelector}


def selector_class(settings: Settings) -> type[Selector]:
    """The kind of selector that the settings ask for. With `max_rules`, it is a book or a list."""
    if settings.max_rules:
        return _CLOSED.get(settings.selector, BookSelector)
    return _OPEN[settings.selector]
