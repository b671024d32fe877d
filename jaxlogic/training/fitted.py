"""What a fit leaves behind, and the path from rows to rules through it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table
from jaxlogic.functional import CountTable
from jaxlogic.functional.priors import stated
from jaxlogic.nn.backbone import Backbone
from jaxlogic.nn.blocks import block_rows, map_blocks
from jaxlogic.nn.blueprint import Plain, Weights
from jaxlogic.nn.estimator import EstimatorBlueprint, estimate_block
from jaxlogic.nn.generator import GeneratorBlueprint
from jaxlogic.selection.candidates import Arena
from jaxlogic.selection.census import Census, distinct_rules
from jaxlogic.selection.index import RowIndex
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.selection.shards import make_mesh
from jaxlogic.selection.soft_prior import BoundPrior
from jaxlogic.training.arena import Tuning, make_arena
from jaxlogic.training.cache import use_compilation_cache
from jaxlogic.training.estimator import estimator_blueprint
from jaxlogic.training.relevance import Relevance
from jaxlogic.training.steering import Steering

CHUNK_ROWS = 16_384


class Choices(NamedTuple):
    """Distinct rules, each row's position among them, and each row's belief."""

    rules: np.ndarray
    given: np.ndarray
    beliefs: np.ndarray


@dataclass(frozen=True)
class Fitted(Plain):
    """A fitted model as plain data. Its copies on the device are made on first use.

    Attributes:
        settings: What it was fitted with.
        schema: The columns.
        pool: The atoms.
        relevance: What the backbone makes of each atom.
        backbone: The network that reads the input, as it was trained.
        tuning: The adapted numbers.
        index: The training rows.
        soft_prior: The user's own.
        generator: The generator's weights; empty for the search.
        estimator: The consequent estimator's weights, if one was fitted.
        steering: What was changed after training.
        source_rows: Each training row's position in the file that `jaxlogic train` read.
    """

    settings: Settings
    schema: Schema
    pool: AtomPool
    relevance: Relevance
    backbone: Backbone
    tuning: Tuning
    index: RowIndex
    soft_prior: BoundPrior | None = None
    generator: Weights = field(default_factory=dict)
    estimator: Weights = field(default_factory=dict)
    steering: Steering = field(default_factory=Steering)
    source_rows: np.ndarray | None = None

    @cached_property
    def census(self) -> Census:
        """Counts rules on the training rows, on as many of the fit's devices as this host has."""
        index, beliefs = self.index, self.steering.beliefs
        steered = index if beliefs is None else dataclasses.replace(index, beliefs=beliefs)
        return Census(steered, make_mesh(jax.local_devices(), self.settings.devices))

    @cached_property
    def network(self) -> Backbone:
        """The backbone after steering."""
        use_compilation_cache()
        return self.steering.blind(self.backbone, self.pool, self.schema)

    def arena_on(self, table: CountTable) -> Arena:
        """The model's priors over any table."""
        parts = self.pool, self.schema, self.relevance, self.settings, self.tuning, self.steering
        return make_arena(table, *parts, self.soft_prior)

    @cached_property
    def arena(self) -> Arena:
        """What the selector counts on."""
        size, seed = self.settings.sample_rows, self.settings.random_state
        return self.arena_on(self.census.index.sample_table(size, seed, self.tuning.class_weights))

    @cached_property
    def selector(self) -> Selector:
        """Chooses the rules."""
        settings, limit, own = self.settings, self.tuning.max_candidates, self.settings.generator
        if settings.selector == "search":
            return Selector(settings.max_length, settings.search_beam_width, limit)
        atoms, features = self.relevance.vectors.shape
        shapes = atoms, features, self.backbone.blueprint.width, self.backbone.outputs
        form: Any = own.width, own.kind, own.depth, own.heads, own.hints, own.allow_empty
        blueprint = GeneratorBlueprint(*shapes, settings.max_length, *form)
        # Among few atoms, one matrix product over all of them is quicker than a list for each row.
        listed = None if atoms <= 4 * limit else limit
        return Selector(settings.max_length, own.beam_width, listed, blueprint, own.prune)

    @property
    def estimator_blueprint(self) -> EstimatorBlueprint:
        """The shape of the estimator, where there is one."""
        return estimator_blueprint(
            self.settings, self.estimator["embed/vectors"], self.backbone.outputs
        )

    @cached_property
    def _on_device(self) -> tuple[Weights, Weights]:
        return self.selector.prepare(self.generator), jax.device_put(self.estimator)

    def estimate(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimator's prediction for each rule, `[rules, outputs]`, and its guess at the support."""
        function = partial(estimate_block, self.estimator_blueprint, self._on_device[1])
        guess = map_blocks(function, rules, block_rows())
        rows = np.exp(guess.log_coverage.astype(np.float64)) * self.index.size
        return stated(guess.outcome.astype(np.float64), rows, self.tuning.beta), rows

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """NaN for a rule without rows, and for all if a ban has outdated the stored beliefs."""
        if self.steering.bans and self.steering.beliefs is None:
            return np.full(len(rules), np.nan)
        return self.census.sufficiency(rules)

    def read(self, table: Table) -> Iterator[Queries]:
        """Evaluates the atoms and the backbone, chunk by chunk."""
        step = min(CHUNK_ROWS, 8 * bits.chunk_rows(self.pool.width))
        for start in range(0, max(len(table), 1), step):
            chunk = self.steering.clean(table.take(slice(start, start + step)), self.schema)
            yield self._queries(chunk, self.pool.evaluate(chunk))

    def read_stored(self, slots: np.ndarray) -> Iterator[Queries]:
        """Like `read`, for training rows of a backbone that `reads_truth_alone`."""
        for start in range(0, len(slots), CHUNK_ROWS):
            yield self._queries(None, self.index.rows(slots[start : start + CHUNK_ROWS]).truth)

    def _queries(self, table: Table | None, truth: np.ndarray) -> Queries:
        return Queries(truth, *self.network.run(self.network.prepare(table, truth)))

    def beliefs(self, table: Table) -> np.ndarray:
        """The backbone's own predictions."""
        return np.concatenate([queries.beliefs for queries in self.read(table)])

    def settle(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rules, lean on all training rows, and each given rule's position among them."""
        proposed, given = distinct_rules(rules)
        if not self.selector.prune:
            return proposed, given
        lean, merged = distinct_rules(self.census.lean(proposed))
        return lean, merged[given]

    def choose(self, chunks: Iterator[Queries]) -> Choices:
        """Picks each row's rule."""
        rules, beliefs = [], []
        for queries in chunks:
            rules.append(self.selector.choose(self.arena, self._on_device[0], queries)[0])
            beliefs.append(queries.beliefs)
        return Choices(*self.settle(np.concatenate(rules)), np.concatenate(beliefs))

    def rank(self, table: Table, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct rules of all rows' beams; `[rows, width]` positions among them; log weights."""
        wide = dataclasses.replace(self.selector, beam_width=width)
        beams = [wide.rank(self.arena, self._on_device[0], queries) for queries in self.read(table)]
        proposed, scores = map(np.concatenate, zip(*beams, strict=True))
        rules, given = self.settle(proposed.reshape(-1, wide.max_length))
        return rules, given.reshape(scores.shape), scores
