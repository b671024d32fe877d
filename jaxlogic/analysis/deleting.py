"""Whether the words that rules cite are those that the backbone's belief rests on."""

from typing import Any

import numpy as np

from jaxlogic.data.frames import TableLike
from jaxlogic.data.table import Name
from jaxlogic.data.tokens import WordRules, is_word, tokenise
from jaxlogic.errors import InputError
from jaxlogic.models.base import RuleModel, not_empty, predictions_of

_CHANGES = ("without_rule", "without_random", "only_rule", "only_random")


def _variants(
    text: str, spans: list[dict[str, Any]], rng: np.random.Generator, word_rules: WordRules
) -> list[str]:
    """The text under each of `_CHANGES`. As many random words are taken as the spans hold."""
    tokens = np.array(tokenise(text, word_rules), object)
    cited, random = np.zeros((2, len(tokens)), bool)
    for span in spans:
        first, last = (len(tokenise(text[: span[end]], word_rules)) for end in ("start", "end"))
        cited[first:last] = True
    words = rng.permutation([at for at, token in enumerate(tokens) if is_word(token)]).astype(int)
    random[words[: cited.sum()]] = True
    return [" ".join(tokens[kept]) for kept in (~cited, ~random, cited, random)]


def faithfulness(model: RuleModel, X: TableLike, *, random_state: int = 0) -> dict[str, float]:
    """The mean drop in the backbone's belief in each prediction when words are deleted.

    Args:
        model: A fitted model of text.
        X: Rows like those of `fit`.
        random_state: The seed that picks the random words.

    Returns:
        `without_rule`, the fall without the rule's words, and `only_rule`, with them alone; the same
        for as many random words of each text, `without_random` and `only_random`; and the `rows`
        whose rule cites a word, which are the ones measured. In regression, the fall is towards
        the mean, in standard deviations of the target.
    """
    rows = not_empty(predictions_of(model, X))
    reasons = [reason for reason in rows.explain() if reason.spans]
    rng = np.random.default_rng(random_state)
    if not reasons:
        raise InputError(
            "No rule cites a word of these rows. Pass a model of texts, and texts that have words."
        )
    rows = rows.take(np.array([reason.row for reason in reasons]))
    schema, variants = rows.fitted.pool.schema, dict[Name, list[list[str]]]()
    for name in schema.texts:
        spans = (
            [span for span in reason.spans or () if span["column"] == name] for reason in reasons
        )
        pairs = zip(rows.table.columns[name].values, spans, strict=True)
        variants[name] = [_variants(text, own, rng, schema.word_rules) for text, own in pairs]
    figures: dict[str, float] = {"rows": len(reasons)}
    for at, change in enumerate(_CHANGES):
        changed = rows.table.with_texts(
            {name: [own[at] for own in texts] for name, texts in variants.items()}
        )
        falls = rows.choices.beliefs - rows.fitted.beliefs(changed)
        if not rows.classes:
            falls *= np.sign(rows.stated - rows.fitted.mean_target)
        figures[change] = float(
            falls[np.arange(len(falls)), rows.fitted.decide(rows.stated)].mean()
        )
    return figures
