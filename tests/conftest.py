import gc
import os

import hypothesis

from tfvalue import quiet

# Test workers share the cores. The processes that tests start inherit these too.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
quiet.import_tensorflow()
# A full collection scans all of TensorFlow, for over a second.
gc.set_threshold(50_000, 10, 20)
quiet.exit_quickly(env_id=None)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
