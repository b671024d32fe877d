"""The one path of a prediction: rows, atoms and beliefs, a rule, and what the rule states."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxlogic.atoms import bits
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.data.table import Table
from jaxlogic.functional import shrink_mean, smooth_counts
from jaxlogic.functional.priors import stated
from jaxlogic.functional.ties import is_cheaper
from jaxlogic.inference.book import Book, rule_key, with_marks
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.context import make_context, open_atoms
from jaxlogic.inference.counter import RuleCounter, distinct_rules
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.index import RowIndex
from jaxlogic.inference.selectors import EncodedRows, Selector, count_rules
from jaxlogic.nn.estimator import Estimate, EstimatorConfig
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.runtime.blocks import block_rows, map_rows, take
from jaxlogic.runtime.meshes import make_mesh

CHUNK_ROWS = 16_384


class Choices(NamedTuple):
    """The rules that some rows get.

    Attributes:
        rules: `[rules, length]`, the distinct rules.
        given: Each row's position among them.
        beliefs: Each row's belief.
        truth: Each row's packed truths, after any ban, and without those that rest on negated words.
    """

    rules: np.ndarray
    given: np.ndarray
    beliefs: np.ndarray
    truth: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Choices":
        """The choices of some of the rows."""
        kept, given = np.unique(self.given[rows], return_inverse=True)
        return Choices(self.rules[kept], given, self.beliefs[rows], self.truth[rows])


def make_selector(fitted: Fitted) -> Selector:
    """The selector that a model's settings ask for."""
    settings, limit = fitted.settings, fitted.tuning.max_candidates
    if fitted.book is not None:
        closed: Literal["book", "list"] = "list" if fitted.is_list else "book"
        return Selector(
            max_length=settings.max_length,
            beam_width=1,
            max_candidates=None,
            prune=False,
            closed=closed,
        )
    if settings.selector != "generator" or settings.max_rules:
        return make_search(fitted, settings.search_beam_width)
    return Selector(
        max_length=settings.max_length,
        beam_width=settings.generator.beam_width,
        # Among few atoms, one matrix product over all of them is quicker than a list for each row.
        max_candidates=None if fitted.pool.width <= 4 * limit else limit,
        generator=fitted.generator_config,
        prune=settings.generator.prune,
    )


def make_search(fitted: Fitted, beam_width: int) -> Selector:
    """The search over a model's atoms."""
    length, limit = fitted.settings.max_length, fitted.tuning.max_candidates
    return Selector(
        max_length=length,
        beam_width=beam_width,
        max_candidates=limit,
        openers=fitted.pool.openers,
    )


def estimate_block(config: EstimatorConfig, weights: Weights, rules: Array) -> Estimate:
    """The consequent estimator's guesses at `[rules, length]` rules."""
    estimator = assemble(config, weights)
    return jax.vmap(estimator)(estimator.embed()[rules])


class Predictor:
    """Runs a fitted model: `encode`, then `choose`, then `stated`.

    What lives on the device is made on first use. Threads may share one predictor.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.selector = fitted, make_selector(fitted)

    @functools.cached_property
    def backbone(self) -> Backbone:
        """The backbone after steering."""
        fitted = self.fitted
        if not fitted.steering.bans:
            return fitted.backbone
        return fitted.backbone.without(fitted.steering.banned_atoms(fitted.pool))

    @functools.cached_property
    def book(self) -> Book | None:
        """The rules of any book that steering leaves, as they are counted."""
        fitted, book = self.fitted, self.fitted.book
        if book is None:
            return None
        standing = [rule_key(rule) not in fitted.steering.struck for rule in book.rules]
        book = book.where(
            (open_atoms(fitted)[book.rules] | (book.rules == 0)).all(axis=1) & standing
        )
        return book.marked(fitted.pool.width) if fitted.is_list else book

    @functools.cached_property
    def index(self) -> RowIndex:
        """The training rows, with their beliefs after any ban."""
        index, beliefs = self.fitted.index, self.fitted.steering.beliefs
        return index if beliefs is None else dataclasses.replace(index, beliefs=beliefs)

    def countable(self, truth: np.ndarray) -> np.ndarray:
        """Rows' packed truths, followed by those of a list's marks."""
        if self.book is None or not self.fitted.is_list:
            return truth
        return bits.to_row_bits(
            with_marks(bits.in_order(truth), self.book.rules), np.arange(len(truth))
        )

    @functools.cached_property
    def counter(self) -> RuleCounter:
        """Counts rules on the training rows, on as many of the fit's devices as this host has."""
        index = self.index
        if self.book is not None and self.fitted.is_list:
            index = dataclasses.replace(
                index, atom_bits=with_marks(index.atom_bits, self.book.rules)
            )
        return RuleCounter(index, make_mesh(jax.local_devices(), self.fitted.settings.devices))

    @functools.cached_property
    def context(self) -> SelectionContext:
        """What the selector counts on."""
        settings, weights = self.fitted.settings, self.fitted.target.class_weights
        table = self.index.sample_table(settings.sample_rows, settings.split_seed, weights)
        return make_context(self.fitted, table)

    @functools.cached_property
    def generator(self) -> Weights:
        """The generator's weights as the selector takes them; or else the book's rules and statistics."""
        if self.book is not None:
            # Padded with the last rule, so that books of about one size share their program.
            rules = np.pad(self.book.rules, [(0, -len(self.book.rules) % 32), (0, 0)], mode="edge")
            stats = None if self.fitted.is_list else count_rules(self.context, rules)
            return jax.device_put({"rules": rules, "stats": stats})
        return self.selector.prepare(self.fitted.generator)

    @functools.cached_property
    def _estimator(self) -> Weights:
        return jax.device_put(self.fitted.estimator)

    def with_networks(self, generator: Weights | None, estimator: Weights | None) -> "Predictor":
        """The predictor with new weights for either network. It shares this one's counts."""
        fitted = self.fitted
        changed = Predictor(
            dataclasses.replace(
                fitted,
                generator=jax.device_get(generator or fitted.generator),
                estimator=jax.device_get(estimator or fitted.estimator),
            )
        )
        changed.counter, changed.context = self.counter, self.context
        return changed

    def encode(self, table: Table, believe: bool = True) -> Iterator[EncodedRows]:
        """Evaluates the atoms, chunk by chunk; and the backbone, unless no belief is needed."""
        pool, steering = self.fitted.pool, self.fitted.steering
        step = min(CHUNK_ROWS, 8 * bits.chunk_rows(pool.width))
        for start in range(0, max(len(table), 1), step):
            chunk = steering.clean(table.take(slice(start, start + step)), pool.schema)
            truth = pool.evaluate(chunk, citable=not self.fitted.is_list)
            nothing = np.zeros((len(chunk), 0), np.float32)
            yield self._encode(chunk, truth) if believe else EncodedRows(truth, nothing, nothing)

    def encode_stored(self) -> Iterator[EncodedRows]:
        """`encode` of the training rows in their order, if the backbone `reads_truth_alone`."""
        index = self.fitted.index
        for slots in np.array_split(index.slots, 1 + index.size // CHUNK_ROWS):
            yield self._encode(Table.empty(), index.rows(slots).truth)

    def _encode(self, table: Table, truth: np.ndarray) -> EncodedRows:
        z, beliefs = self.backbone.run(self.backbone.featurize(table, truth))
        return EncodedRows(truth, z, beliefs)

    @functools.cached_property
    def second_opinion(self) -> Selector | None:
        """The search, if it is asked where the generator's rule costs more than `tuning.dear_cost`."""
        is_asked = self.selector.generator and self.fitted.tuning.dear_cost is not None
        return make_search(self.fitted, 1) if is_asked else None

    def _propose(self, rows: EncodedRows) -> np.ndarray:
        rules, costs = self.selector.choose(self.context, self.generator, rows)
        if self.second_opinion is None:
            return rules
        is_dear = is_cheaper(np.array(self.fitted.tuning.dear_cost, np.float32), costs)
        if len(dear := np.flatnonzero(is_dear)):
            others, their_costs = self.second_opinion.choose(self.context, {}, take(rows, dear))
            rules = rules.copy()
            rules[dear] = np.where(
                is_cheaper(their_costs, costs[dear])[:, None], others, rules[dear]
            )
        return rules

    def choose(self, chunks: Iterable[EncodedRows]) -> Choices:
        """Picks each row's rule."""
        picked = [(self._propose(rows), rows.beliefs, rows.truth) for rows in chunks]
        proposed, beliefs, truth = map(np.concatenate, zip(*picked, strict=True))
        rules, given = self.settle(proposed)
        return Choices(rules, given, beliefs, truth)

    def rank(
        self, chunks: Iterable[EncodedRows], width: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct rules of all rows' beams; `[rows, width]` positions among them; log weights."""
        wide = dataclasses.replace(self.selector, beam_width=width)
        beams = [wide.rank(self.context, self.generator, rows) for rows in chunks]
        proposed, scores = map(np.concatenate, zip(*beams, strict=True))
        rules, given = self.settle(proposed.reshape(-1, wide.max_length))
        return rules, given.reshape(scores.shape), scores

    def settle(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rules, lean on all training rows, and each given rule's position among them."""
        proposed, given = distinct_rules(rules)
        if not self.selector.prune:
            return proposed, given
        lean, merged = distinct_rules(self.counter.lean(proposed))
        return lean, merged[given]

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's class probabilities, or its standardised prediction as `[rules, 1]`."""
        beta = self.fitted.smoothing
        if self.fitted.settings.probabilities == "estimated":
            return self.estimate(rules)[0]
        if self.fitted.target.classes:
            return smooth_counts(self.counter.counts(rules), beta)
        rows, means, _ = self.counter.moments(rules).T
        return shrink_mean(means, rows, beta, self.fitted.overall)[:, None]

    def estimate(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimator's prediction for each rule, `[rules, outputs]`, and its guess at the support."""
        config, weights = self.fitted.estimator_config, self._estimator
        guess = map_rows(estimate_block, (config,), (weights,), rules, block_rows())
        rows = np.exp(guess.log_coverage.astype(np.float64)) * self.fitted.index.size
        return stated(guess.outcome.astype(np.float64), rows, self.fitted.smoothing), rows

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """NaN for a rule without rows, and for all if a ban has outdated the stored beliefs."""
        if self.fitted.steering.bans and self.fitted.steering.beliefs is None:
            return np.full(len(rules), np.nan)
        return self.counter.sufficiency(rules)
