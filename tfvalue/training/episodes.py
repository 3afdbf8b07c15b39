"""Episode returns and lengths, kept in the graph."""

import math

import tensorflow as tf

from tfvalue.tfagents import Trajectory

WINDOW = 100


class RecentEpisodes:
    def __init__(self, num_envs: int) -> None:
        # Rows of (return, length). The last row of `recent` takes the unfinished episodes' writes.
        self.open = tf.Variable(tf.zeros([num_envs, 2], tf.float64), trainable=False)
        self.recent = tf.Variable(tf.zeros([WINDOW + 1, 2], tf.float64), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def observe(self, rows: Trajectory) -> None:
        reward = tf.cast(rows.reward, tf.float64)
        totals = self.open + tf.stack([reward, tf.ones_like(reward)], axis=1)
        self.open.assign(tf.where(rows.is_boundary()[:, None], tf.zeros_like(totals), totals))
        ended = tf.cast(rows.is_last(), tf.int64)
        places = (self.count + tf.cumsum(ended, exclusive=True)) % WINDOW
        self.recent.scatter_nd_update(tf.where(rows.is_last(), places, WINDOW)[:, None], totals)
        self.count.assign_add(tf.reduce_sum(ended))

    def summary(self) -> dict[str, float]:
        count = int(self.count)
        means = self.recent.numpy()[: min(count, WINDOW)].mean(axis=0) if count else [math.nan] * 2
        return {"episodes": count, "return": float(means[0]), "length": float(means[1])}
