import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

from jaxlogic import RuleClassifier, RuleRegressor
from tests.tables import bills, customers, reviews

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Workers and subprocesses share what they compile.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="jaxlogic-tests-"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def train():
    return customers(1200, seed=0)


@pytest.fixture(scope="session")
def test():
    return customers(300, seed=1)


@pytest.fixture(scope="session")
def model(train):
    return RuleClassifier().fit(*train)


@pytest.fixture(scope="session")
def regressor(train):
    return RuleRegressor().fit(train[0], bills(train[0]))


@pytest.fixture(scope="session")
def reader():
    """A model of texts and stars."""
    return RuleClassifier(selector="search", text_columns="text").fit(*reviews(800, 0))
