"""The arithmetic limit: the speed if only matrix products and the environment took any time.

Products run at this machine's best float32 rate, and nothing overlaps.
"""

import itertools
import time
import timeit

from benchmarks.environments import make_environment
from benchmarks.harness import Result
from benchmarks.workloads import NATURE_CONVOLUTIONS, WORKLOADS, Workload


def layer_flops(workload: Workload, shape: tuple[int, ...], actions: int) -> list[int]:
    """Each layer's operations for one observation (and for IQN, one tau)."""
    flops, inputs = [], shape[0]
    if workload.pixels:
        side = shape[1]
        for filters, kernel, stride in NATURE_CONVOLUTIONS:
            side = (side - kernel) // stride + 1
            flops.append(2 * side**2 * kernel**2 * inputs * filters)
            inputs = filters
        inputs *= side**2
    outputs = {
        "naf": 1 + actions + actions * (actions + 1) // 2,
        "qr-dqn": actions * workload.num_quantiles,
    }.get(workload.agent, actions)
    widths = itertools.pairwise((inputs, *workload.hidden, outputs))
    return flops + [2 * rows * columns for rows, columns in widths]


def step_flops(workload: Workload, shape: tuple[int, ...], actions: int) -> float:
    """Operations per environment step: acting, and that step's share of an update."""
    first, *rest = layer_flops(workload, shape, actions)
    trained, target, acting, embedding = 1, 1, 1, 0
    if workload.agent == "iqn":
        trained, acting = workload.num_taus, workload.num_action_taus
        target = workload.num_target_taus + acting
        embedding = 2 * workload.num_cosines * workload.hidden[0]  # a batch can share its taus
    # Going back costs two forward passes, but one in a first layer, whose input needs no gradient.
    learning = 2 * first + 3 * trained * sum(rest)
    bootstrap = (1 + workload.double) * (first + target * sum(rest))
    update = workload.batch_size * (learning + bootstrap) + (2 * trained + target) * embedding
    return first + acting * (embedding + sum(rest)) + workload.updates_per_step * update


def matrix_rate() -> float:
    import tensorflow as tf

    size = 2048
    matrix = tf.random.normal((size, size))
    return 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix).numpy(), number=1, repeat=10))


def steps_per_second(workload: Workload, flops_per_second: float, steps: int = 2_000) -> float:
    environment = make_environment(workload).unwrapped
    space = environment.action_space
    actions = [space.sample() for _ in range(steps)]
    environment.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        if any(environment.step(action)[2:4]):
            environment.reset()
    environment_seconds = (time.perf_counter() - start) / steps
    size = space.shape[0] if space.shape else int(space.n)
    flops = step_flops(workload, environment.observation_space.shape, size)
    return 1 / (flops / flops_per_second + environment_seconds)


def measure(names: list[str]) -> Result:
    rate = matrix_rate()
    return {"flops_per_second": rate} | {
        name: steps_per_second(WORKLOADS[name], rate) for name in names
    }
