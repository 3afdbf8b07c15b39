"""The program that steps one copy in a process of its own.

It is run by path and imports nothing from tfvalue, so that it starts without TensorFlow.
"""

import os
import pickle
import sys
import traceback
from typing import Any


def serve() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must not land among the replies.
    sys.path[:], pickled_maker, info_keys = pickle.load(requests)
    env: Any = None
    while requests.peek(1):
        number, is_reset, argument = pickle.load(requests)
        try:
            if env is None:
                env = pickle.loads(pickled_maker)()
            result = env.reset(seed=argument) if is_reset else env.step(argument)
            if isinstance(result, tuple) and isinstance(info := result[-1], dict):
                result = (*result[:-1], {key: info[key] for key in info_keys if key in info})
            reply = pickle.dumps((number, result, None))
        except Exception as error:
            reply = pickle.dumps(
                (number, f"{type(error).__name__}: {error}", traceback.format_exc())
            )
        replies.write(reply)
        replies.flush()
    if env is not None:
        env.close()


if __name__ == "__main__":
    serve()
