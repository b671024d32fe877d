"""One explanation as HTML, for notebooks. Every user's text is escaped here."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from jaxlogic.data.table import Name

# A text above the first length is shortened to the second length on each side of a highlight.
_MAX_FULL_TEXT_CHARS, _CONTEXT_CHARS = 1200, 150
_CARD = "border:1px solid #8885;border-radius:6px;padding:.6em .9em;margin:.6em 0;overflow-wrap:anywhere"
_LINE = '<div{style}><b style="display:inline-block;min-width:3.2em">{heading}</b> {text}</div>'
_WARNING = ' style="border-left:3px solid #d9822b;padding-left:.5em"'


def _unmarked_html(text: str, shorten: bool) -> str:
    cut = shorten and len(text) > 2 * _CONTEXT_CHARS
    return escape(f"{text[:_CONTEXT_CHARS]} \u2026 {text[-_CONTEXT_CHARS:]}" if cut else text)


def highlight(text: str, spans: Sequence[tuple[int, int]]) -> Iterator[str]:
    """Yields HTML for the text with its spans marked. A long text is cut to the parts near them."""
    position, shorten = 0, len(text) > _MAX_FULL_TEXT_CHARS
    for start, end in sorted(spans)[:50]:
        if end > position:
            yield _unmarked_html(text[position:start], shorten)
            yield f"<mark>{escape(text[max(start, position) : end])}</mark>"
            position = end
    yield _unmarked_html(text[position:], shorten)


def card(
    title: str,
    lines: Sequence[tuple[str, str]],
    texts: Mapping[Name, str],
    spans: Sequence[Mapping[str, Any]],
) -> str:
    """A titled box with an explanation's lines, and its texts with the rule's words marked."""
    parts = [f'<div style="opacity:.75">{escape(title)}</div>']
    for heading, text in lines:
        style = _WARNING if heading in ("WEAK", "NOTE") else ""
        parts.append(_LINE.format(style=style, heading=escape(heading), text=escape(text)))
    for column, text in texts.items():
        column_spans = [(span["start"], span["end"]) for span in spans if span["column"] == column]
        marked = "".join(highlight(text, column_spans))
        parts.append(f'<p style="margin:.5em 0 0"><i>{escape(str(column))}:</i> {marked}</p>')
    # The first class keeps a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore card" style="{_CARD}">{"".join(parts)}</div>'
