import os

from gpus import gpu as gpu
from hypothesis import HealthCheck, Phase, settings

# Each example is a build, so a quick seeded slice runs by default and failures are not shrunk.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("NETKILN_TEST_EXAMPLES", "12")),
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
