"""A short name for exactly one model, by which a signed report can be matched with a folder."""

import hashlib
import json

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogic.config import Settings, flatten, to_dict
from jaxlogic.counting.soft_prior import BoundPrior
from jaxlogic.functional import RuleStats
from jaxlogic.inference.fitted import Fitted
from jaxlogic.io.manifest import describe

_LENGTH = 16  # Hexadecimal digits.
# These say how a model came to be, and no prediction reads them.
_HISTORY = ("version", "format", "history", "balance")
_SOURCE = ("run", "held_out", "source_length", "readings", "folder")
_PROBES = 64


def _prior_costs(fitted: Fitted) -> list[str]:
    """What the user's soft prior charges for some fixed rules. Its code is not part of a saved model."""
    if fitted.soft_prior is None:
        return []
    prior, rng = BoundPrior(fitted.soft_prior, fitted.pool, fitted.target), np.random.RandomState(0)
    chosen = rng.rand(_PROBES, fitted.pool.width) < rng.rand(_PROBES, 1) ** 4
    rows = jnp.asarray(np.geomspace(1, fitted.index.size, _PROBES), jnp.float32)
    shares = jnp.asarray(
        rng.dirichlet([1] * (fitted.target.outputs + 1), _PROBES)[:, 1:], jnp.float32
    )
    stats = RuleStats(support=rows, rows=rows, outcome=shares, leak=shares[:, 0], votes=shares)
    costs = jax.vmap(lambda own, stats: prior(own.dot, stats))(chosen.astype(np.float32), stats)
    # The sum is cut to three digits, so that the machine's rounding all but never shows in it.
    return [f"{np.nan_to_num(np.asarray(costs, np.float64), posinf=1e3).sum():.3g}"]


def model_fingerprint(fitted: Fitted) -> str:
    """A hash of everything that can change a prediction. Saving and loading keep it.

    Of the settings it takes those that differ from their defaults, so that a later version may add some.
    """
    manifest, weights, rows = describe(fitted)
    defaults = flatten(to_dict(Settings(devices=fitted.settings.devices)))
    facts = {key: value for key, value in manifest.items() if key not in _HISTORY}
    facts["settings"] = {k: v for k, v in flatten(facts["settings"]).items() if v != defaults[k]}
    facts["target"] = {key: value for key, value in facts["target"].items() if key not in _SOURCE}
    digest = hashlib.sha256(json.dumps([facts, _prior_costs(fitted)], sort_keys=True).encode())
    for name, array in sorted((weights | rows).items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:_LENGTH]
