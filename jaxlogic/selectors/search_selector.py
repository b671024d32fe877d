"""The search: it grows each row's rule atom by atom, and counts every candidate. Nothing is learned."""

import functools
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.candidates import find_candidates
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.functional import search_rule
from jaxlogic.functional.ties import cheapest
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.runtime.programs import on_cpu
from jaxlogic.selectors.interface import Chooser, Chosen, Selector

_RIVAL_BEAM_WIDTH = 2
_ACCELERATOR_ROWS = 256  # An accelerator searches for this many rows at once.


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class SearchChooser(Chooser):
    """The search on one table. Other selectors use it too, as a teacher and for their candidates.

    Attributes:
        context: The count table and the priors.
        max_length: The most atoms in a rule.
        beam_width: The partial rules that are kept at each step.
        max_candidates: The most atoms considered for one input; None for all.
        openers: As in `AtomPool`, after a pair of zeros; None if there are none.
    """

    context: SelectionContext
    max_length: int = field(metadata={"static": True})
    beam_width: int = field(metadata={"static": True})
    max_candidates: int | None = field(metadata={"static": True})
    openers: Int[Array, "pairs 2"] | None = None

    @classmethod
    def of(
        cls, space: RuleSpace, context: SelectionContext, beam_width: int = 1
    ) -> "SearchChooser":
        """The search over a model's atoms. By default it is greedy."""
        pairs = space.pool.openers
        return cls(
            context=context,
            max_length=space.settings.max_length,
            beam_width=beam_width,
            max_candidates=space.tuning.max_candidates,
            openers=jax.device_put(np.array([(0, 0), *pairs], np.int32)) if pairs else None,
        )

    def with_price(self, price: np.ndarray) -> Self:
        return replace(self, context=self.context.with_priors(price=price))

    def _search(self, row: tuple[Array, Array]) -> tuple[Array, Array]:
        truth, belief = row
        candidates = find_candidates(self.context, truth, self.max_candidates, belief)
        grow = functools.partial(
            search_rule,
            self.context.table,
            self.context.priors,
            belief,
            allowed=candidates.allowed,
            candidates=candidates.atoms,
            max_length=self.max_length,
            beam_width=self.beam_width,
        )
        if (sides := self.openers) is None:
            return grow()
        # Run one unconstrained search. Then, for each pair of openers, run another that starts from
        # whichever of the two atoms holds on the row.
        firsts = jnp.where(unpack_bytes(truth)[sides[:, 0]], sides[:, 0], sides[:, 1])
        rules, costs = jax.lax.map(lambda first: grow(first=first), firsts)
        best = cheapest(costs)
        return rules[best], costs[best]

    def __call__(self, rows: EncodedRows) -> Chosen:
        # A CPU counts fastest one row at a time, within its cache.
        at_once = None if on_cpu() else _ACCELERATOR_ROWS
        return jax.lax.map(self._search, (rows.truth, rows.beliefs), batch_size=at_once)


def rival_search(space: RuleSpace, context: SelectionContext) -> SearchChooser:
    """The search as the `rival_chooser` of any selector."""
    return SearchChooser.of(space, context, _RIVAL_BEAM_WIDTH)


@dataclass(frozen=True)
class SearchSelector(Selector):
    """A `Selector` that has nothing to fit.

    Attributes:
        beam_width: If given, it takes the place of the setting.
    """

    name: ClassVar[str] = "search"
    beam_width: int | None = None

    def priced_rows(self, space: RuleSpace) -> int:
        # A stand-in's price is only the first guess at another selector's.
        return super().priced_rows(space) // (
            2 if self.beam_width and space.has_common_price else 1
        )

    def chooser(self, space: RuleSpace) -> Chooser:
        width = self.beam_width or space.settings.search_beam_width
        return SearchChooser.of(space, space.context, width)

    def rival_chooser(self, space: RuleSpace, context: SelectionContext) -> Chooser:
        return rival_search(space, context)
