"""What a fit leaves behind, and the path from rows to rules through it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table
from jaxlogic.functional import CountTable, Priors
from jaxlogic.nn.backbone import Backbone
from jaxlogic.nn.blueprint import Plain, Weights
from jaxlogic.selection.candidates import Arena
from jaxlogic.selection.census import Census, distinct_rules
from jaxlogic.selection.index import RowIndex
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.generator import generator_blueprint
from jaxlogic.training.relevance import Relevance

CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class Tuning:
    """The numbers that a fit adapts to its data."""

    min_support: int
    beta: float
    pseudo_rows: float
    max_candidates: int
    class_weights: tuple[float, ...] | None


class Choices(NamedTuple):
    """Distinct lean rules, each row's position among them, and each row's belief."""

    rules: np.ndarray
    given: np.ndarray
    beliefs: np.ndarray


def make_arena(
    table: CountTable, pool: AtomPool, relevance: Relevance, settings: Settings, tuning: Tuning
) -> Arena:
    """Gathers what selectors need, on the device."""
    prior = settings.prior
    sizes = pool.per_atom([0] + [1] * (len(pool.atoms) - 1), np.int32)
    priors = Priors(
        gamma=np.float32(prior.gamma),
        length_cost=np.float32(prior.length_cost),
        support_bonus=np.float32(prior.support_bonus),
        pseudo_rows=np.float32(tuning.pseudo_rows),
        beta=np.float32(tuning.beta),
        min_support=np.float32(tuning.min_support),
        balance=np.float32(prior.balance),
        dissent_cost=np.float32(prior.dissent_cost),
        class_weights=tuning.class_weights and np.array(tuning.class_weights, np.float32),
        atom_costs=prior.idle_word_cost * relevance.idleness,
        atom_sizes=sizes,
    )
    return jax.device_put(Arena(table, priors, sizes > 0, relevance.ranking))


@dataclass(frozen=True)
class Fitted(Plain):
    """A fitted model as plain data. Its copies on the device are made on first use.

    Attributes:
        settings: What it was fitted with.
        schema: The columns.
        pool: The atoms.
        relevance: What the backbone makes of each atom.
        backbone: The network that reads the input.
        generator: The generator's weights; empty for the search.
        tuning: The adapted numbers.
        index: The training rows.
    """

    settings: Settings
    schema: Schema
    pool: AtomPool
    relevance: Relevance
    backbone: Backbone
    generator: Weights
    tuning: Tuning
    index: RowIndex

    @cached_property
    def census(self) -> Census:
        """Counts rules on the training rows."""
        return Census(self.index)

    @cached_property
    def arena(self) -> Arena:
        """What the selector counts on."""
        table = self.index.sample_table(
            self.settings.sample_rows, self.settings.random_state, self.tuning.class_weights
        )
        return make_arena(table, self.pool, self.relevance, self.settings, self.tuning)

    @cached_property
    def selector(self) -> Selector:
        """Chooses the rules."""
        settings, atoms, limit = self.settings, self.pool.width, self.tuning.max_candidates
        if settings.selector == "search":
            return Selector(settings.max_length, settings.search_beam_width, limit)
        blueprint = generator_blueprint(
            settings, atoms, self.backbone.blueprint.width, self.backbone.outputs
        )
        # Among few atoms, one matrix product over all of them is quicker than a list for each row.
        listed = None if atoms <= 4 * limit else limit
        return Selector(settings.max_length, settings.generator.beam_width, listed, blueprint)

    @cached_property
    def _generator_on_device(self) -> Weights:
        return jax.device_put(self.generator)

    def read(self, table: Table) -> Queries:
        """Evaluates the atoms and the backbone on some rows."""
        truth = self.pool.evaluate(table)
        return Queries(truth, *self.backbone.run(self.backbone.prepare(table, truth)))

    def _chunks(self, table: Table) -> list[slice]:
        step = min(CHUNK_ROWS, 8 * bits.chunk_rows(self.pool.width))
        return [slice(start, start + step) for start in range(0, max(len(table), 1), step)]

    def beliefs(self, table: Table) -> np.ndarray:
        """The backbone's own predictions."""
        return np.concatenate([self.read(table.take(rows)).beliefs for rows in self._chunks(table)])

    def choose(self, table: Table) -> Choices:
        """Picks each row's rule, and makes each distinct rule lean on all training rows."""
        rules, beliefs = [], []
        for rows in self._chunks(table):
            queries = self.read(table.take(rows))
            rules.append(self.selector.choose(self.arena, self._generator_on_device, queries)[0])
            beliefs.append(queries.beliefs)
        proposed, given = distinct_rules(np.concatenate(rules))
        lean, merged = distinct_rules(self.census.lean(proposed))
        return Choices(lean, merged[given], np.concatenate(beliefs))
