import gc
import os
import tempfile
import threading

import jax
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from jaxlogic import RuleClassifier, RuleRegressor, runtime
from jaxlogic.training import pipeline
from tests.databases import postgresql_server
from tests.tables import bills, customers, reviews

# Where each core has a worker, further threads only take time from the other workers.
if os.getenv("PYTEST_XDIST_WORKER"):
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    threadpool_limits(1)
    pipeline.cores = runtime.cores = lambda: 1

# Tracing makes many short-lived objects, and each full collection walks through all the libraries.
gc.set_threshold(50_000, 20, 100)

# For the tests' own programs. The library sets the optimisation level of its programs itself.
QUICK_COMPILING = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_disable_expensive_passes=true --xla_backend_optimization_level=0 "
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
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


def pytest_sessionfinish():
    gc.freeze()  # Otherwise the last collections take several seconds.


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


@pytest.fixture
def compiled():
    """The name and the thread of each program that is compiled during the test."""
    found = []

    def listen(event, duration, **more):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            found.append((more["fun_name"], threading.current_thread().name.partition("_")[0]))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)
