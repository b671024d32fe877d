"""A rule in the place of a network's last layer, trained end to end with the rest of the network."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from jaxlogic.functional import CountTable, Priors, RuleStats, best_subset, rule_stats, sample_rules
from jaxlogic.functional.checks import as_array
from jaxlogic.functional.priors import stated_under
from jaxlogic.functional.sampler import fold_key
from jaxlogic.functional.search import search_rule
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.functional.statistics import TINY, empty_rule_stats, summarise, total_values
from jaxlogic.functional.tables import class_counts
from jaxlogic.functional.ties import decide, is_cheaper
from jaxlogic.nn.estimator import ConsequentEstimator, Estimate, EstimatorConfig
from jaxlogic.nn.generator import Draw, Generator, GeneratorConfig, RuleDecoder
from jaxlogic.nn.likelihood import (
    DrawnRule,
    counted_loss,
    exploration,
    extra_term,
    with_exact_gradient,
)
from jaxlogic.runtime import map_traced_rows

_BEAM_WIDTH = 4
_SEARCHED_ATOMS = (
    128  # The search tries so many of a row's true atoms, those that argue most for its belief.
)
_ROWS_AT_ONCE = 128  # A larger batch is predicted in steps, which bounds the memory.
# The weight of the leak in the choice among the beam's rules. It is below a model's, because here the leak
# is that of the labels, and a rule whose labels are all alike states too much.
_GAMMA = 0.3
_SMOOTHING_ROWS = 2  # These are added to each record, at the base rates.
# The generator reads `z` at this root mean square, whatever the network's own scale. With more, it learns
# single rows by heart.
_Z_SCALE = 0.3
_COVERAGE_SCALE = (
    4  # An atom's log coverage is divided by this, to be about as large as its other features.
)


class _Standardised(NamedTuple):
    """A table whose numeric target has a mean of 0 and a variance of 1, and that target's own scale."""

    table: CountTable
    origin: Array
    unit: Array

    @classmethod
    def of(cls, table: CountTable) -> "_Standardised":
        if table.outputs > 1:
            return cls(table, jnp.zeros(()), jnp.ones(()))
        assert table.row_values is not None
        counted, weights, _, totals, *_ = jnp.unstack(table.row_values, axis=-1)
        origin = totals.sum() / weights.sum()
        deviations = totals / jnp.maximum(weights, TINY) - origin
        unit = jnp.sqrt((weights * deviations**2).sum() / weights.sum())
        unit = jnp.where(unit > 0, unit, 1)
        scaled = deviations / unit
        # The leak is that of the labels, since any beliefs in the table are of another network.
        columns = (
            counted,
            weights,
            -weights * scaled**2,
            weights * scaled,
            weights * scaled,
            weights,
        )
        values = jnp.stack(columns, axis=-1)
        sums = values.sum(axis=(0, 2))
        return cls(
            CountTable(table.atom_bits, sums / jnp.maximum(sums[:, :1], 1), values), origin, unit
        )


def _mean_weight(table: CountTable) -> Array:
    """That of the table's rows. Only the ratios of weights matter."""
    base = empty_rule_stats(table)
    return base.rows / base.support


def _atom_vectors(table: CountTable, priors: Priors) -> Float[Array, "atoms features"]:
    """What each atom says by itself: how its rows' outcome differs from that of all rows, and their share."""
    stats = summarise(total_values(table, table.atom_bits), table.deviance)
    figures = stated_under(priors, stats)
    shift = figures - figures[:1] if table.outputs == 1 else jnp.log(figures / figures[:1])
    coverage = jnp.log((stats.support + 1) / (stats.support[0] + 1))
    return jnp.column_stack([shift, coverage / _COVERAGE_SCALE, jnp.arange(len(shift)) == 0])


def _searched_where_contrary(
    table: CountTable,
    priors: Priors,
    vectors: Array,
    beliefs: Array,
    truth: Array,
    rules: Array,
    costs: Array,
) -> tuple[Array, Array]:
    """The rules, with the search's in place of those that oppose their belief and cost more; and which.

    A generator learns far more slowly than a linear layer where there are many classes and atoms.
    """

    def side(figures: Array) -> Array:
        return decide(figures) if table.outputs > 1 else figures[:, 0] > 0

    def search(belief: Array, holds: Array) -> tuple[Array, Array]:
        evidence = jnp.where(holds, vectors[:, : table.outputs] @ belief, -jnp.inf)
        candidates = jnp.sort(jax.lax.top_k(evidence, min(_SEARCHED_ATOMS, len(holds)))[1])
        rule, cost = search_rule(
            table, priors, belief, holds[candidates], candidates, max_length=rules.shape[1]
        )
        return rule.astype(rules.dtype), cost

    def search_some(some: tuple[Array, ...]) -> tuple[Array, Array]:
        is_contrary, beliefs, truth, rules, costs = some
        return jax.lax.cond(
            is_contrary.any(), lambda: jax.vmap(search)(beliefs, truth), lambda: (rules, costs)
        )

    if not len(rules):
        return rules, jnp.zeros(0, bool)
    is_contrary = side(stated_under(priors, rule_stats(table, rules))) != side(beliefs)
    found, found_costs = map_traced_rows(
        search_some, (is_contrary, beliefs, truth, rules, costs), _ROWS_AT_ONCE
    )
    is_better = is_contrary & is_cheaper(found_costs, costs)
    return jnp.where(is_better[:, None], found, rules), is_better


class RuleHead(nnx.Module):
    """Picks a short rule that is true of each row, and predicts with that rule's record on the training rows.

    A plain linear layer learns the labels too. The generator reads its belief beside `z`, and learns
    from straight-through Gumbel draws under the paper's loss, `-log p(y | rule)`. To predict, it proposes
    four rules. They and their subsets are counted, and the one that best fits the belief wins. If even that
    rule would decide otherwise than the belief, the search is asked too, as it is in a model. All of the
    module's arrays are `nnx.Param`s.

    Args:
        atoms: The columns of `truth`, including column 0, which is always true.
        inputs: The size of the network's vector `z`.
        outputs: The classes; 1 for a number.
        max_length: The most atoms in a rule.
        gradient: `"exact"` takes it from `count_swaps`. `"estimator"` takes it from a consequent estimator
            that learns beside the generator. That counts two rules for each row in place of dozens.
        min_support: The fewest training rows that a rule may cover.
        rngs: For the initial weights.
    """

    def __init__(
        self,
        atoms: int,
        inputs: int,
        outputs: int,
        *,
        max_length: int = 4,
        gradient: Literal["exact", "estimator"] = "exact",
        min_support: int = 10,
        rngs: nnx.Rngs,
    ) -> None:
        if gradient not in ("exact", "estimator"):
            raise ValueError(
                f"RuleHead: gradient must be 'exact' or 'estimator', not {gradient!r}."
            )
        if min(atoms, inputs, outputs, max_length, min_support) < 1:
            raise ValueError("RuleHead: its sizes, max_length and min_support must be at least 1.")
        self.min_support, features = min_support, outputs + 2
        self.linear = nnx.Linear(inputs, outputs, rngs=rngs)
        sizes = GeneratorConfig(
            atoms=atoms,
            features=features,
            inputs=inputs,
            outputs=outputs,
            length=max_length,
            has_constants=False,
        )
        self.generator = Generator(sizes, rngs)
        estimated = EstimatorConfig(
            atoms=atoms, features=features, outputs=outputs, learns_leak=False, has_constants=False
        )
        self.estimator = ConsequentEstimator(estimated, rngs) if gradient == "estimator" else None

    def _checked(self, table: CountTable, z: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
        config, vectors, holds = self.generator.config, as_array(z), as_array(truth)
        if not isinstance(table, CountTable) or (table.outputs == 1 and table.row_values is None):
            raise TypeError("RuleHead: table must be the result of functional.build_table.")
        if (len(table.atom_bits), table.outputs) != (config.atoms, config.outputs):
            raise ValueError(
                f"RuleHead: the table has {len(table.atom_bits)} atoms and {table.outputs} outputs, but the "
                f"head was made for {config.atoms} and {config.outputs}."
            )
        rows = vectors.shape[:1]
        if (vectors.shape, holds.shape) != ((*rows, config.inputs), (*rows, config.atoms)):
            raise ValueError(
                f"RuleHead: z must have the shape [rows, {config.inputs}] and truth [rows, {config.atoms}], "
                f"but they have {vectors.shape} and {holds.shape}."
            )
        return vectors.astype(jnp.float32), holds.astype(bool)

    def _priors(self, table: CountTable) -> Priors:
        base = empty_rule_stats(table)
        return Priors(
            gamma=_GAMMA,
            min_support=self.min_support,
            beta=_SMOOTHING_ROWS / table.outputs * _mean_weight(table),
            base_rates=jnp.maximum(base.outcome, 1e-6) if table.outputs > 1 else None,
        )

    def _believe(self, z: Array) -> tuple[Array, Array]:
        """The linear layer's logits, and its beliefs, which pass no gradient back."""
        logits = self.linear(z)
        return logits, jax.lax.stop_gradient(
            jax.nn.softmax(logits) if logits.shape[1] > 1 else logits
        )

    def _decoder(self, embeddings: Array, z: Array, belief: Array, truth: Array) -> RuleDecoder:
        direction = _Z_SCALE * z * jax.lax.rsqrt(jnp.square(z).mean() + 1e-3)
        return self.generator.decoder(direction, belief, truth, embeddings)

    def __call__(self, table: CountTable, z: ArrayLike, truth: ArrayLike) -> dict[str, Array]:
        """Each row's rule, and its record.

        Args:
            table: The training rows, from `functional.build_table`.
            z: `[rows, inputs]`, the network's vectors.
            truth: `[rows, atoms]`, which atoms hold on each row.

        Returns:
            `rule`, as atom indices padded with 0; its `support`; its `prediction`; the linear layer's
            `belief`; and whether the rule was `searched`, and so is not the generator's. For classes, also
            `counts`, and `probabilities`, which are those counts plus two rows at the base rates.
        """
        return with_automatic_axes(RuleHead._predict, self, table, *self._checked(table, z, truth))

    def _predict(self, table: CountTable, z: Array, truth: Array) -> dict[str, Array]:
        table, origin, unit = _Standardised.of(table)
        priors, (_, beliefs) = self._priors(table), self._believe(z)
        vectors, grouped = _atom_vectors(table, priors), table._replace(row_values=None)
        embeddings = self.generator.embed(vectors)

        def choose(row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            proposals, _ = self._decoder(embeddings, *row).beam(_BEAM_WIDTH)
            return best_subset(grouped, priors, row[1], proposals)

        proposed = jax.lax.map(choose, (z, beliefs, truth), batch_size=_ROWS_AT_ONCE)
        rules, searched = _searched_where_contrary(
            grouped, priors, vectors, beliefs, truth, *proposed
        )
        stats = rule_stats(table, rules)
        figures = stated_under(priors, stats)
        record = {
            "rule": rules,
            "support": stats.support.astype(jnp.int32),
            "belief": origin + unit * beliefs,
            "searched": searched,
        }
        if table.outputs == 1:
            return record | {"prediction": origin + unit * figures[:, 0]}
        counts = jax.vmap(partial(class_counts, table))(rules)
        return record | {"counts": counts, "probabilities": figures, "prediction": decide(figures)}

    def loss(
        self,
        key: PRNGKeyArray,
        table: CountTable,
        z: ArrayLike,
        truth: ArrayLike,
        labels: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        temperature: ArrayLike = 1.0,
        extra_loss: Callable[[DrawnRule], ArrayLike] | None = None,
    ) -> Float[Array, ""]:
        """The mean loss of a batch of training rows: that of a drawn rule, plus the linear layer's.

        Args:
            key: Used once.
            table: The training rows, from `functional.build_table`.
            z: `[rows, inputs]`, the network's vectors.
            truth: `[rows, atoms]`, which atoms hold on each row.
            labels: `[rows]`, as for the table. Numbers may have any scale.
            weights: `[rows]`, as for the table, if that has any.
            temperature: Shapes the straight-through gradient, and not the draws.
            extra_loss: A JAX function from one `DrawnRule` to one number, whose mean is added.
        """
        vectors, holds = self._checked(table, z, truth)
        targets, shares = as_array(labels), None if weights is None else as_array(weights)
        for name, given in (("labels", targets), ("weights", shares)):
            if given is not None and given.shape != (len(vectors),):
                raise ValueError(
                    f"RuleHead: {name} must have the shape ({len(vectors)},), not {given.shape}."
                )
        is_known = table.outputs > 1 and not isinstance(targets, jax.core.Tracer)
        if is_known and not np.isin(targets, np.arange(table.outputs)).all():
            raise ValueError(
                f"RuleHead: labels must be whole numbers from 0 to {table.outputs - 1}."
            )
        mean_loss = partial(RuleHead._loss, extra_loss=extra_loss)
        return with_automatic_axes(
            mean_loss, self, key, table, (vectors, holds, targets, shares), temperature
        )

    def _loss(
        self,
        key: PRNGKeyArray,
        table: CountTable,
        batch: tuple[Array, Array, Array, Array | None],
        temperature: Array,
        extra_loss: Callable[[DrawnRule], ArrayLike] | None,
    ) -> Float[Array, ""]:
        (table, origin, unit), (z, truth, labels, weights) = _Standardised.of(table), batch
        priors, (logits, beliefs) = self._priors(table), self._believe(z)
        vectors, mean_weight = _atom_vectors(table, priors), _mean_weight(table)
        embeddings = self.generator.embed(vectors)
        weights = jnp.full(len(z), mean_weight) if weights is None else weights
        if table.outputs == 1:
            labels = (labels - origin) / unit
            plain_losses = jnp.square(logits[:, 0] - labels)
        else:
            labels = labels.astype(jnp.int32)
            plain_losses = optax.losses.softmax_cross_entropy_with_integer_labels(logits, labels)

        def of_row(
            at: Array, z: Array, belief: Array, truth: Array, label: Array, weight: Array
        ) -> tuple[Array, Array]:
            draw = self._decoder(embeddings, z, belief, truth).draw(fold_key(key, at), temperature)
            loss_of = partial(counted_loss, priors, label=label, weight=weight)
            if self.estimator is None:
                loss, stats = with_exact_gradient(table, draw, lambda atoms: atoms, loss_of)
            else:
                stats = _with_estimated_gradient(self.estimator, table, vectors, draw)
                loss = loss_of(stats)
            loss += exploration(draw)
            if extra_loss is not None:
                drawn = DrawnRule(
                    draw.rule,
                    draw.one_hots,
                    draw.logits,
                    stats,
                    at,
                    belief,
                    label,
                    jnp.array(False),
                )
                loss += extra_term(extra_loss, drawn)
            return loss, draw.rule

        losses, rules = jax.vmap(of_row)(jnp.arange(len(z)), z, beliefs, truth, labels, weights)
        loss = (weights / mean_weight * (losses + plain_losses)).mean()
        if self.estimator is None:
            return loss
        sampled = sample_rules(key, truth, len(z), rules.shape[1])
        rules = jnp.vstack([rules, sampled])
        estimates = jax.vmap(partial(_estimate, self.estimator))(
            self.estimator.embed(vectors)[rules], vectors[rules]
        )
        errors = jax.vmap(self.estimator.loss, (0, 0, None))
        return loss + errors(estimates, rule_stats(table, rules), empty_rule_stats(table)).mean()


def _estimate(estimator: ConsequentEstimator, embedded: Array, vectors: Array) -> Estimate:
    """One rule's estimated record.

    The estimator learns beside the generator, with no head start. So it only corrects a guess, which is
    half of what the atoms would add up to if they were independent.
    """
    own, (*shift, coverage, _) = estimator(embedded), vectors.sum(axis=0) / 2
    if len(shift) == 1:
        outcome = own.outcome + shift[0]
    else:
        outcome = jax.nn.softmax(jnp.log(own.outcome + TINY) + jnp.stack(shift))
    return own._replace(outcome=outcome, log_coverage=own.log_coverage + _COVERAGE_SCALE * coverage)


def _with_estimated_gradient(
    estimator: ConsequentEstimator, table: CountTable, vectors: Array, draw: Draw
) -> RuleStats:
    """A drawn rule's counts, with the estimator's gradient. The estimator itself learns nothing from it."""
    frozen = jax.lax.stop_gradient(estimator)
    estimate = _estimate(frozen, draw.one_hots @ frozen.embed(vectors), draw.one_hots @ vectors)
    return estimate.lend_gradient(rule_stats(table, draw.rule), empty_rule_stats(table))
