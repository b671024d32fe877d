"""The losses of a fit: the backbone's, the estimator's, and the generator's two. Each is an `Objective`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxlogic.backbones.neural import BackboneConfig
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.deviances import Deviance
from jaxlogic.functional import Priors, RuleStats, rule_cost, rule_stats, sufficiency
from jaxlogic.functional.priors import form_cost, record_cost
from jaxlogic.functional.sampler import fold_key, straight_through
from jaxlogic.functional.statistics import empty_rule_stats
from jaxlogic.nn import EstimatorConfig
from jaxlogic.nn.generator import RULED_OUT, Draw
from jaxlogic.nn.layers import to_belief
from jaxlogic.nn.likelihood import (
    SUPPORT_PENALTY,
    DrawnRule,
    counted_loss,
    exploration,
    extra_term,
    surprise,
    with_exact_gradient,
)
from jaxlogic.nn.weights import (
    NetworkConfig,
    Weights,
    WeightSpec,
    assemble,
    layout,
    prefixed,
    statistics_of,
    under,
)
from jaxlogic.rules.costs import Candidates, SelectionContext
from jaxlogic.rules.selectors import GeneratorShape
from jaxlogic.training.trainer import StepMetrics

Loss = tuple[Float[Array, ""], StepMetrics]


# Contenders whose costs differ by less than about this are imitated about equally.
COST_RESOLUTION = 0.002


def label_loss(
    logits: Float[Array, "rows outputs"], targets: Any, weights: Any, deviance: Deviance
) -> Array:
    """The mean cross-entropy, or half the mean deviance. Over all rows, the weights have a mean of 1."""
    if logits.shape[1] == 1:
        return (weights * deviance(targets, to_belief(logits, deviance)[:, 0])).mean() / 2
    losses = optax.losses.softmax_cross_entropy(logits, jax.nn.one_hot(targets, logits.shape[1]))
    return (weights * losses).mean()


def joint_specs(**networks: NetworkConfig) -> dict[str, WeightSpec]:
    """The weights of several networks, each under its own name."""
    return {
        name: spec
        for prefix, config in networks.items()
        for name, spec in prefixed(prefix, layout(config).specs).items()
    }


@dataclass(frozen=True)
class LabelLoss:
    """The loss of the backbone's own output, on a batch of its inputs, their targets and weights."""

    backbone: BackboneConfig

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return layout(self.backbone).specs

    def __call__(self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: None) -> Loss:
        inputs, targets, row_weights = batch
        network = assemble(self.backbone, weights)
        _, logits = network(inputs, key)
        return label_loss(logits, targets, row_weights, self.backbone.deviance), statistics_of(
            network
        )


@dataclass(frozen=True)
class EstimatorLoss:
    """The uncertainty-weighted loss, on a batch of rules and their exact statistics."""

    estimator: EstimatorConfig

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return layout(self.estimator).specs

    def __call__(self, weights: Weights, key: PRNGKeyArray, batch: PyTree, base: RuleStats) -> Loss:
        (rules, exact), estimator = batch, assemble(self.estimator, weights)
        estimates = jax.vmap(estimator)(estimator.embed()[rules])
        losses = jax.vmap(estimator.loss, in_axes=(0, 0, None))(estimates, exact, base)
        return losses.mean(), estimator.uncertainties()


class Examples(NamedTuple):
    """A batch of the generator's stages: NumPy arrays outside `jit`, and JAX arrays inside.

    Attributes:
        truth: The atoms' truths, packed eight to a byte.
        z: The backbone's vectors. Empty under the likelihood objective, which computes them itself.
        beliefs: Its predictions, likewise.
        inputs: Where the backbone learns, what it reads; otherwise empty.
        targets: Class indices, or standardised values.
        positions: Each row's position in the user's `X`.
        teacher_rules: The rule that each row is to imitate, or -1s where it draws its own.
        weights: The rows' weights. The cost needs none, because a row's cheapest rule does not depend on
            how much that row counts.
    """

    truth: Any
    z: Any
    beliefs: Any
    inputs: tuple[Any, ...]
    targets: Any
    positions: Any
    teacher_rules: Any
    weights: Any

    @property
    def encoded(self) -> EncodedRows:
        """The rows as a selector reads them."""
        return EncodedRows(self.truth, self.z, self.beliefs)


@dataclass(frozen=True)
class ExtraLoss:
    """The user's further term of the loss, and the number of atoms that their arrays cover."""

    function: Callable[[DrawnRule], ArrayLike]
    atoms: int

    def __call__(
        self,
        draw: Draw,
        candidates: Candidates,
        stats: RuleStats,
        row: Examples,
        is_taught: ArrayLike = False,
    ) -> Float[Array, ""]:
        drawn = DrawnRule(
            rule=candidates.to_atoms(draw.rule),
            one_hots=candidates.scatter(draw.one_hots, self.atoms, 0.0),
            logits=candidates.scatter(draw.logits, self.atoms, RULED_OUT),
            stats=stats,
            position=row.positions,
            belief=row.beliefs,
            target=row.targets,
            is_taught=jnp.asarray(is_taught),
        )
        return extra_term(self.function, drawn)


def _keys(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    return jax.vmap(fold_key, (None, 0))(key, jnp.arange(count))


def _drawn_form_cost(
    priors: Priors, belief: Array, stats: RuleStats, one_hots: Array, candidates: Candidates
) -> Array:
    """`form_cost` of a drawn rule, with a gradient for the draws."""

    def total(values: Array) -> Array:
        return (one_hots @ candidates.gather(values).astype(jnp.float32).at[0].set(0)).sum(axis=0)

    assert priors.atom_sizes is not None
    return form_cost(priors, belief, stats, total(priors.atom_sizes), total)


@dataclass(frozen=True, kw_only=True)
class CostLoss:
    """The default loss of the imitation and Gumbel stages, on `Examples`.

    Every row pays its rule's cost, with counts in the forward pass and the estimator's gradient in the
    backward pass. A row with a teacher's rule is forced to write it, and any other row draws its own.
    That gradient is only a linear guess at what other atoms would do. So at each step, the draw's
    runners-up are also counted in the winner's place, and the cheapest of these *contenders* is
    imitated as a teacher's atom would be.

    The estimator learns from every rule. It gets no gradient from the cost, because it would then
    learn to make the generator's rules look cheap.
    """

    generator: GeneratorShape
    estimator: EstimatorConfig
    samples: int
    temperature: float
    contenders: int
    imitation: float
    extra_loss: ExtraLoss | None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return joint_specs(generator=self.generator.network, estimator=self.estimator)

    def _imitation_targets(
        self,
        selection: SelectionContext,
        base: RuleStats,
        belief: Array,
        candidates: Candidates,
        draw: Draw,
    ) -> tuple[Float[Array, "length candidates"], RuleStats]:
        """For each step, the distribution over the contenders to imitate; and the draw's statistics."""
        length, choices = draw.logits.shape
        contenders, is_allowed = draw.contenders(min(self.contenders, choices))
        at_own_step = jnp.eye(length, dtype=bool)[:, None]
        swapped = jnp.where(at_own_step, contenders[..., None], draw.rule[None, None])
        rules = candidates.to_atoms(swapped).reshape(-1, length)
        stats = rule_stats(selection.table, rules)
        costs = jax.vmap(rule_cost, (None, None, 0, 0, None))(
            selection.priors, belief, rules, stats, base
        )
        # Where no contender has enough support, all get the same finite cost, and none is preferred.
        costs = jnp.minimum(costs, 1e3).reshape(contenders.shape)
        shares = jax.nn.softmax(-costs / COST_RESOLUTION, where=is_allowed)
        targets = (shares[..., None] * jax.nn.one_hot(contenders, choices)).sum(axis=1)
        # The first contender of the first step is the winner, so the first rule is the draw itself.
        return targets, jax.tree.map(lambda field: field[0], stats)

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: Examples, selection: SelectionContext
    ) -> Loss:
        priors, base = selection.priors, empty_rule_stats(selection.table)
        generator = assemble(self.generator.network, under("generator", weights))
        estimator = assemble(self.estimator, under("estimator", weights))
        frozen = assemble(self.estimator, jax.lax.stop_gradient(under("estimator", weights)))
        embeddings, estimator_embeddings = generator.embed(), estimator.embed()

        def losses(key: PRNGKeyArray, row: Examples) -> StepMetrics:
            belief, teacher_rule = row.beliefs, row.teacher_rules
            decoder, candidates = self.generator.decoder(
                generator, embeddings, selection, row.encoded
            )
            # The search may have had atoms to choose from that the generator has not.
            lesson = candidates.to_positions(teacher_rule)
            is_taught = (
                (teacher_rule == 0) | ((teacher_rule > 0) & candidates.allowed[lesson])
            ).all()
            forced = jnp.where(is_taught, lesson, -1)
            draw = decoder.draw(key, self.temperature, forced)
            targets, exact = self._imitation_targets(selection, base, belief, candidates, draw)

            frozen_embeddings = jax.lax.stop_gradient(candidates.gather(estimator_embeddings))
            estimate = frozen(draw.one_hots @ frozen_embeddings)
            stats = estimate.lend_gradient(exact, base)
            cost = record_cost(priors, belief, stats, base)
            cost += _drawn_form_cost(priors, belief, stats, draw.one_hots, candidates)
            shortfall = straight_through(
                jnp.log(priors.min_support / (exact.support + 0.5)), -estimate.log_coverage
            )
            cost += SUPPORT_PENALTY * jnp.where(exact.support < priors.min_support, shortfall, 0)

            guess = estimator(estimator_embeddings[candidates.to_atoms(draw.rule)])
            imitates = is_taught | (self.contenders > 1)
            figures = {
                "cost": cost,
                "imitation_loss": jnp.where(imitates, -(targets * draw.logits).sum(), 0),
                "estimator_loss": estimator.loss(guess, exact, base),
                "sufficiency": sufficiency(exact.leak, base.leak),
            }
            if self.extra_loss is not None:
                figures["extra_loss"] = self.extra_loss(draw, candidates, stats, row, is_taught)
            return figures

        rows = jax.tree.map(lambda array: jnp.repeat(array, self.samples, axis=0), batch)
        figures = jax.vmap(losses)(_keys(key, len(rows.truth)), rows)
        means = jax.tree.map(jnp.mean, figures)
        loss = means["cost"] + self.imitation * means["imitation_loss"] + means["estimator_loss"]
        return loss + means.get("extra_loss", 0), means | estimator.uncertainties()


@dataclass(frozen=True, kw_only=True)
class LikelihoodLoss:
    """The paper's loss, `-log mean_s exp(-L_b(a_s)) p(y | a_s)`.

    With an `estimator`, which is frozen, the probability is its estimate, as published. Without one it is
    counted, and has the exact gradient, as in `nn.RuleHead`.

    The backbone goes on learning. Its head learns the labels from `z`, but passes no gradient back to
    `z`. That keeps the backbone's own beliefs meaningful, and leaves the paper's loss as it is.
    """

    backbone: BackboneConfig
    generator: GeneratorShape
    estimator: EstimatorConfig | None
    samples: int
    temperature: float
    learns_beta: bool
    extra_loss: ExtraLoss | None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        learned = joint_specs(generator=self.generator.network, backbone=self.backbone)
        estimator = joint_specs(estimator=self.estimator) if self.estimator else {}
        frozen = {name: spec._replace(group=None) for name, spec in estimator.items()}
        return (
            learned | frozen | {"log_beta": WeightSpec((), "dense" if self.learns_beta else None)}
        )

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: Examples, selection: SelectionContext
    ) -> Loss:
        base, beta = empty_rule_stats(selection.table), jnp.exp(weights["log_beta"])
        priors = selection.priors._replace(beta=beta)
        backbone = assemble(self.backbone, under("backbone", weights))
        generator = assemble(self.generator.network, under("generator", weights))
        estimator: Any = self.estimator and assemble(self.estimator, under("estimator", weights))
        embeddings, estimator_embeddings = generator.embed(), estimator and estimator.embed()

        def losses(key: PRNGKeyArray, row: Examples) -> StepMetrics:
            belief, target = row.beliefs, row.targets
            decoder, candidates = self.generator.decoder(
                generator, embeddings, selection, row.encoded
            )

            def score(key: PRNGKeyArray) -> tuple[Array, StepMetrics]:
                draw = decoder.draw(key, self.temperature)
                if estimator:
                    embedded = draw.one_hots @ candidates.gather(estimator_embeddings)
                    stats = estimator(embedded).to_stats(base)
                    fit = -surprise(priors, stats, target)
                else:
                    loss_of = partial(counted_loss, priors, label=target, weight=row.weights)
                    loss, stats = with_exact_gradient(
                        selection.table, draw, candidates.to_atoms, loss_of
                    )
                    fit = -loss - exploration(draw)
                fit -= _drawn_form_cost(priors, belief, stats, draw.one_hots, candidates)
                if self.extra_loss is None:
                    return fit, {}
                return fit, {"extra_loss": self.extra_loss(draw, candidates, stats, row)}

            fits, extra = jax.vmap(score)(_keys(key, self.samples))
            return {"rules_loss": jnp.log(self.samples) - jax.nn.logsumexp(fits), **extra}

        z, _ = backbone(batch.inputs, fold_key(key, 0))
        logits = backbone.head(jax.lax.stop_gradient(z))
        beliefs = jax.lax.stop_gradient(to_belief(logits, self.backbone.deviance))
        rows = batch._replace(z=z, beliefs=beliefs, inputs=())
        figures = jax.vmap(losses)(_keys(fold_key(key, 1), len(z)), rows)
        means = jax.tree.map(jnp.mean, figures)
        means["rules_loss"] = (batch.weights * figures["rules_loss"]).mean()
        loss = means["rules_loss"] + label_loss(
            logits, batch.targets, batch.weights, self.backbone.deviance
        )
        means |= {"beta": beta, **(estimator.uncertainties() if estimator else {})}
        return loss + means.get("extra_loss", 0), means | prefixed(
            "backbone", statistics_of(backbone)
        )
