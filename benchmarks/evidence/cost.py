"""What training and explaining cost, in seconds, as in the paper's Table 5."""

from argparse import Namespace

from benchmarks.common import load, timed
from benchmarks.evidence.page import Runs
from benchmarks.evidence.preset import seconds_to_explain
from benchmarks.evidence.stages import Fit
from jaxlogic import RuleClassifier
from jaxlogic.config.changes import make_settings
from jaxlogic.training.schedule import estimator_epochs

Cost = dict[str, float]
TIMED_STEPS = 32
# Lee et al. (2022), Table 5, on an A100.
PUBLISHED: dict[str, Cost] = {
    "Adult": {"estimator": 1503, "generator": 98, "explanation": 0.015},
    "Yelp, BERT-base": {"estimator": 2041, "generator": 666, "explanation": 0.055},
}


def of_runs(runs: Runs) -> Cost:
    """The cost of measured fits, by each stage's fastest epoch, which leaves out compiling."""
    seconds = [run["seconds"] for run in runs]
    epoch = {stage: min(min(own[stage]) for own in seconds) for stage in seconds[0]}
    return {
        "backbone": epoch["backbone"],
        "estimator": epoch["estimator"] * len(seconds[0]["estimator"]),
        "generator": epoch["gumbel"],
        "explanation": min(run["explanation_seconds"] for run in runs),
    }


def published_size(options: Namespace, name: str, seed: int) -> Cost:
    """The preset as it stands. A whole fit takes hours, so a few steps are timed and scaled up."""
    split, whole = load(name, options.data, seed), make_settings({"preset": "paper"})
    few = {"max_steps": TIMED_STEPS, "validation_share": 0}
    few |= {f"{stage}.epochs": 2 for stage in ("backbone", "estimator", "generator")}
    fit = Fit.of_backbone(split.X, split.y, few, seed).with_estimator().with_generator()
    step = {stage: epochs[-1] / TIMED_STEPS for stage, epochs in fit.seconds.items()}
    rules = estimator_epochs(whole) * whole.estimator.rules_per_length * whole.max_length
    return {
        "backbone": step["backbone"] * len(split.X) / whole.backbone.batch_size,
        "estimator": step["estimator"] * rules / whole.estimator.batch_size,
        "generator": step["gumbel"] * len(split.X) / whole.generator.batch_size,
        "explanation": seconds_to_explain(fit.model(), split.X_test),
    }


def default_fit(options: Namespace, name: str, seed: int) -> Cost:
    """The default's whole fit, timed the second time, when its programs are compiled."""
    split, model = load(name, options.data, seed), RuleClassifier(random_state=seed)
    seconds = [timed(lambda: model.fit(split.X, split.y))[1] for _ in range(2)]
    return {"fit": seconds[-1], "explanation": seconds_to_explain(model, split.X_test)}
