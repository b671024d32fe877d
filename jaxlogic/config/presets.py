"""The presets, each a set of changes to the defaults, and checks for conflicting settings."""

from collections.abc import Mapping

from jaxlogic.config.changes import update
from jaxlogic.config.settings import Settings
from jaxlogic.errors import InputError

# The size of a rule list when `max_rules` is not set.
LIST_RULES = 50
_PAPER_SCHEDULE = {"learning_rate": 1e-5, "batch_size": 16, "epochs": 10}
PRESETS: dict[str, dict[str, object]] = {
    "default": {},
    "paper": {
        "probabilities": "estimated",
        "calibrated": False,
        "loss": "squared",
        "max_steps": None,
        "epoch_decay": 0.95,
        "atoms": {"cuts": "quartiles", "sets": False, "date_parts": False},
        "backbone": {
            **_PAPER_SCHEDULE,
            "reads": "columns",
            "width": 512,
            "depth": 3,
            "dropout": 0,
            "weight_decay": 0.01,
            "patience": 10,
            "final_epochs": 0,
        },
        "text": {
            **_PAPER_SCHEDULE,
            "max_phrases": 0,
            "max_repeats": 0,
            "groups": 0,
            "checked_words": 0,
            "negations": (),
            "decisive_tokens": False,
            "fine_tune": True,
            "max_tokens": 128,
        },
        "estimator": {
            **_PAPER_SCHEDULE,
            "kind": "transformer",
            "width": 512,
            "sampling": "balanced",
            "rules_per_length": 10_000,
        },
        "generator": {
            **_PAPER_SCHEDULE,
            "objective": "likelihood",
            "width": 512,
            "hints": False,
            "teacher_epochs": 0,
            "temperature": 1,
            "beam_width": 1,
            "prune": False,
            "allow_empty": False,
        },
        "prior": {"length_cost": 0, "idle_word_cost": 0, "pseudo_rows": 0, "smoothing": "even"},
    },
}


def make_settings(changes: Mapping[str, object]) -> Settings:
    """The preset that `changes` names, with the other changes applied over it.

    >>> make_settings({"preset": "paper", "generator.epochs": 2}).generator.batch_size
    16
    """
    preset = update(Settings(), changes).preset
    settings = update(update(Settings(), PRESETS[preset]), changes)
    generator = settings.generator
    if settings.selector == "list" and not settings.max_rules:
        settings = update(settings, {"max_rules": LIST_RULES})
    is_constrained = settings.max_rules or settings.prior.rising or settings.prior.falling
    if is_constrained and (settings.probabilities == "estimated" or not generator.prune):
        raise InputError(
            "A book, a list and directions need rules that are judged by their counts. Use the "
            "default preset."
        )
    if settings.probabilities == "estimated" and (
        settings.selector == "search" or not generator.epochs
    ):
        raise InputError(
            "Estimated probabilities need a generator that is trained with the estimator. Use "
            "selector=generator with generator.epochs above 0, or set probabilities=counted."
        )
    if settings.probabilities == "estimated" or not generator.prune:
        # Prices act through a rule's counted figure, which such a model does not choose by.
        settings = update(settings, {"calibrated": False})
    for name, network in (("generator", generator), ("estimator", settings.estimator)):
        if network.kind == "transformer" and network.width % network.heads:
            raise InputError(f"{name}.width must be a multiple of {name}.heads, {network.heads}.")
    return settings
