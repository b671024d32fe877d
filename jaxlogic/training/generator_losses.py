"""The generator's two losses: the default one, which is the cost of its rules, and the paper's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlogic.backbones.protocol import Inputs
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.candidates import Candidates
from jaxlogic.counting.context import SelectionContext
from jaxlogic.errors import InputError
from jaxlogic.functional import Priors, RuleStats, rule_cost, rule_stats, sufficiency
from jaxlogic.functional.priors import form_cost, record_cost, stated_under
from jaxlogic.functional.sampler import straight_through
from jaxlogic.nn import EstimatorConfig
from jaxlogic.nn.backbone_network import BackboneConfig
from jaxlogic.nn.decoding import RULED_OUT, Draw
from jaxlogic.nn.layers import to_belief
from jaxlogic.nn.weights import Weights, WeightSpec, assemble, under
from jaxlogic.selectors.generator_selector import GeneratorShape
from jaxlogic.training.objectives import Loss, joint_specs, label_loss, weighted_mean
from jaxlogic.training.trainer import StepMetrics

# A draw with too little support pays this much for each unit of log(min_support / support).
SUPPORT_PENALTY = 0.1
# Contenders whose costs differ by less than about this are imitated about equally.
COST_RESOLUTION = 0.002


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
        weights: Where the backbone learns, any weights of the rows. The cost needs none, because a
            row's cheapest rule does not depend on how much that row counts.
    """

    truth: np.ndarray
    z: np.ndarray
    beliefs: np.ndarray
    inputs: Inputs
    targets: np.ndarray
    positions: np.ndarray
    teacher_rules: np.ndarray
    weights: np.ndarray | None = None

    @property
    def encoded(self) -> EncodedRows:
        """The rows as a selector reads them."""
        return EncodedRows(self.truth, self.z, self.beliefs)


class DrawnRule(NamedTuple):
    """One rule that the generator has drawn for one row, as an `extra_loss` sees it under `jit`.

    Attributes:
        rule: Its atoms, as indices into the pool that `find_atoms` gave, padded with 0.
        one_hots: `[length, atoms]`, the same atoms with the straight-through gradient. So
            `one_hots @ values` picks a value for each step, and can be differentiated.
        logits: `[length, atoms]`, each atom's log probability at each step. It is about -1e9 for an
            atom that may not come there.
        stats: The rule's `RuleStats`. Their values are counted, and their gradient is the estimator's.
            Under the paper's objective, the values are the estimator's too.
        position: The row's position in the `X` of `start_draft`.
        belief: The backbone's prediction for the row.
        target: The row's class index, or its standardised target.
        is_taught: Whether the rule is the search's, which the row imitates, and not a free draw.
    """

    rule: Int[Array, " length"]
    one_hots: Float[Array, "length atoms"]
    logits: Float[Array, "length atoms"]
    stats: RuleStats
    position: Int[Array, ""]
    belief: Float[Array, " outputs"]
    target: Array
    is_taught: Bool[Array, ""]


@dataclass(frozen=True)
class ExtraLoss:
    """The user's further term of the loss, and the number of atoms that their arrays cover."""

    function: Callable[[DrawnRule], ArrayLike]
    atoms: int

    def __call__(
        self, draw: Draw, candidates: Candidates, stats: RuleStats, row: Examples
    ) -> Float[Array, ""]:
        drawn = DrawnRule(
            rule=candidates.to_atoms(draw.rule),
            one_hots=candidates.scatter(draw.one_hots, self.atoms, 0.0),
            logits=candidates.scatter(draw.logits, self.atoms, RULED_OUT),
            stats=stats,
            position=jnp.asarray(row.positions),
            belief=jnp.asarray(row.beliefs),
            target=jnp.asarray(row.targets),
            is_taught=jnp.asarray(row.teacher_rules[0] >= 0),
        )
        loss = jnp.asarray(self.function(drawn), jnp.float32)
        if loss.shape:
            raise InputError(
                f"extra_loss sees one drawn rule, and must return one number, not shape {loss.shape}. "
                "Sum it."
            )
        return loss


class GeneratorContext(NamedTuple):
    """What every step of a generator's stage reads.

    Attributes:
        selection: The table and the priors.
        base: The statistics of the empty rule.
        temperature: That of the Gumbel-softmax gradient.
        imitation: The weight of the imitation loss, beside the cost of the draws.
    """

    selection: SelectionContext
    base: RuleStats
    temperature: Float[Array, ""]
    imitation: Float[Array, ""]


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

    A row with a teacher's rule pays that rule's cross-entropy. Any other row draws a rule and pays its
    cost, with exact counts in the forward pass and the estimator's gradient in the backward pass.
    That gradient is only a linear guess at what other atoms would do. So at each step, the draw's
    runners-up are also counted in the winner's place, and the cheapest of these *contenders* is
    imitated as a teacher's atom would be.

    The estimator learns from every rule. It gets no gradient from the cost, because it would then
    learn to make the generator's rules look cheap.
    """

    generator: GeneratorShape
    estimator: EstimatorConfig
    samples: int
    contenders: int
    extra_loss: ExtraLoss | None = None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return joint_specs(generator=self.generator.network, estimator=self.estimator)

    def _imitation_targets(
        self, context: GeneratorContext, belief: Array, candidates: Candidates, draw: Draw
    ) -> tuple[Float[Array, "length candidates"], RuleStats]:
        """For each step, the distribution over the contenders to imitate; and the draw's statistics."""
        selection, (length, choices) = context.selection, draw.logits.shape
        contenders, is_allowed = draw.contenders(min(self.contenders, choices))
        at_own_step = jnp.eye(length, dtype=bool)[:, None]
        swapped = jnp.where(at_own_step, contenders[..., None], draw.rule[None, None])
        rules = candidates.to_atoms(swapped).reshape(-1, length)
        stats = rule_stats(selection.table, rules)
        costs = jax.vmap(rule_cost, (None, None, 0, 0, None))(
            selection.priors, belief, rules, stats, context.base
        )
        # Where no contender has enough support, all get the same finite cost, and none is preferred.
        costs = jnp.minimum(costs, 1e3).reshape(contenders.shape)
        shares = jax.nn.softmax(-costs / COST_RESOLUTION, where=is_allowed)
        targets = (shares[..., None] * jax.nn.one_hot(contenders, choices)).sum(axis=1)
        # The first contender of the first step is the winner, so the first rule is the draw itself.
        return targets, jax.tree.map(lambda field: field[0], stats)

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: Examples, context: GeneratorContext
    ) -> Loss:
        selection, priors, base = context.selection, context.selection.priors, context.base
        generator = assemble(self.generator.network, under("generator", weights))
        estimator = assemble(self.estimator, under("estimator", weights))
        frozen = assemble(self.estimator, jax.lax.stop_gradient(under("estimator", weights)))
        embeddings, estimator_embeddings = generator.embed(), estimator.embed()

        def losses(key: PRNGKeyArray, row: Examples) -> StepMetrics:
            belief, teacher_rule = jnp.asarray(row.beliefs), jnp.asarray(row.teacher_rules)
            decoder, candidates = self.generator.decoder(
                generator, embeddings, selection, row.encoded
            )
            is_taught = teacher_rule[0] >= 0
            forced = jnp.where(is_taught, candidates.to_positions(teacher_rule), -1)
            draw = decoder.draw(key, context.temperature, forced)
            targets, exact = self._imitation_targets(context, belief, candidates, draw)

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
                figures["extra_loss"] = self.extra_loss(draw, candidates, stats, row)
            return figures

        rows = jax.tree.map(lambda array: jnp.repeat(array, self.samples, axis=0), batch)
        figures = jax.vmap(losses)(jax.random.split(key, len(rows.truth)), rows)
        means = jax.tree.map(jnp.mean, figures)
        loss = means["cost"] + context.imitation * means["imitation_loss"] + means["estimator_loss"]
        return loss + means.get("extra_loss", 0), means | estimator.uncertainties()


@dataclass(frozen=True, kw_only=True)
class LikelihoodLoss:
    """The paper's loss, `-log mean_s exp(-L_b(a_s)) p(y | a_s)`, through the frozen estimator.

    The backbone goes on learning. Its head learns the labels from `z`, but passes no gradient back to
    `z`. That keeps the backbone's own beliefs meaningful, and leaves the paper's loss as it is.
    """

    backbone: BackboneConfig
    generator: GeneratorShape
    estimator: EstimatorConfig
    samples: int
    learns_beta: bool
    extra_loss: ExtraLoss | None = None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        learned = joint_specs(generator=self.generator.network, backbone=self.backbone)
        estimator = joint_specs(estimator=self.estimator)
        frozen = {name: spec._replace(group=None) for name, spec in estimator.items()}
        return (
            learned | frozen | {"log_beta": WeightSpec((), "dense" if self.learns_beta else None)}
        )

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: Examples, context: GeneratorContext
    ) -> Loss:
        selection, base, beta = context.selection, context.base, jnp.exp(weights["log_beta"])
        priors = selection.priors._replace(beta=beta)
        backbone = assemble(self.backbone, under("backbone", weights))
        generator = assemble(self.generator.network, under("generator", weights))
        estimator = assemble(self.estimator, under("estimator", weights))
        embeddings, estimator_embeddings = generator.embed(), estimator.embed()

        def losses(key: PRNGKeyArray, row: Examples) -> StepMetrics:
            belief, target = jnp.asarray(row.beliefs), jnp.asarray(row.targets)
            decoder, candidates = self.generator.decoder(
                generator, embeddings, selection, row.encoded
            )

            def score(key: PRNGKeyArray) -> tuple[Array, StepMetrics]:
                draw = decoder.draw(key, context.temperature)
                embedded = draw.one_hots @ candidates.gather(estimator_embeddings)
                stats = estimator(embedded).to_stats(base)
                guess = stated_under(priors, stats)
                fit = (
                    jnp.log(guess[target]) if guess.size > 1 else -priors.deviance(target, guess[0])
                )
                fit -= _drawn_form_cost(priors, belief, stats, draw.one_hots, candidates)
                if self.extra_loss is None:
                    return fit, {}
                return fit, {"extra_loss": self.extra_loss(draw, candidates, stats, row)}

            fits, extra = jax.vmap(score)(jax.random.split(key, self.samples))
            return {"rules_loss": jnp.log(self.samples) - jax.nn.logsumexp(fits), **extra}

        dropout_key, draw_key = jax.random.split(key)
        z, _ = backbone(batch.inputs, dropout_key)
        logits = backbone.head(jax.lax.stop_gradient(z))
        beliefs = jax.lax.stop_gradient(to_belief(logits, self.backbone.deviance))
        rows = batch._replace(z=z, beliefs=beliefs, inputs=())  # type: ignore[arg-type]
        figures = jax.vmap(losses)(jax.random.split(draw_key, len(z)), rows)
        means = jax.tree.map(jnp.mean, figures)
        row_weights = None if batch.weights is None else jnp.asarray(batch.weights)
        means["rules_loss"] = weighted_mean(figures["rules_loss"], row_weights)
        loss = means["rules_loss"] + label_loss(
            logits, jnp.asarray(batch.targets), self.backbone.deviance, row_weights
        )
        return loss + means.get("extra_loss", 0), {
            **means,
            "beta": beta,
            **estimator.uncertainties(),
        }
