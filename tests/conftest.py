import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from jaxlogic import RuleClassifier, RuleRegressor
from jaxlogic.training import precompile
from tests.databases import postgresql_server
from tests.tables import bills, customers, reviews

# Where each core has a worker, further threads only take time from the other workers.
if os.getenv("PYTEST_XDIST_WORKER"):
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    threadpool_limits(1)
    precompile.cores = lambda: 1

QUICK_COMPILING = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_disable_expensive_passes=true --xla_backend_optimization_level=1"
)
# Through the environment too, so that workers and subprocesses share what they compile.
for name, value in {
    "jax_num_cpu_devices": 8,
    "jax_numpy_rank_promotion": "raise",
    "jax_compilation_cache_dir": os.getenv("JAX_COMPILATION_CACHE_DIR")
    or tempfile.mkdtemp("-jaxlogic"),
    "jax_persistent_cache_min_compile_time_secs": 0,
}.items():
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)
os.environ.setdefault("JAXLOGIC_PROGRAMS", os.environ["JAX_COMPILATION_CACHE_DIR"] + "/jaxlogic")
if jax.__version__.startswith("0.10."):  # Compiling is most of the suite, and this saves a third.
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)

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


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_server() as server:
        yield server
