"""The default grid, compiled whole by JAX with its own CartPole. It logs and evaluates nothing.

Each of the four algorithms is compiled once, and trains a cell's seeds side by side.
"""

from functools import partial
from itertools import pairwise, product

import jax
from jax import lax, random
from jax import numpy as jnp
from peer import answer, settings, share

TRAIN, LIMIT = settings.train, settings.env.time_limit
STATE, ACTION, REWARD, DISCOUNT, SUCCESSOR = slice(0, 4), 4, 5, 6, slice(7, 11)  # of a stored row


def new_layers(key, outputs):
    layers = []
    for n, (inputs, width) in enumerate(pairwise([4, *settings.algo.hidden, outputs])):
        drawn = random.uniform(random.fold_in(key, n), (inputs + 1, width), minval=-1) / inputs**0.5
        layers.append((drawn[1:], drawn[0]))
    return layers


def q_values(layers, x):
    for weight, bias in layers[:-1]:
        x = jnp.maximum(x @ weight + bias, 0)
    x = x @ layers[-1][0] + layers[-1][1]
    if x.shape[-1] == 2:
        return x
    value, advantage = x[..., :1], x[..., 1:]
    return value + advantage - advantage.mean(-1, keepdims=True)


def cartpole(state, action):
    _, velocity, theta, omega = state
    sine, cosine = jnp.sin(theta), jnp.cos(theta)
    shove = (20.0 * action - 10 + 0.05 * omega * omega * sine) / 1.1
    alpha = (9.8 * sine - cosine * shove) / (2 / 3 - cosine * cosine / 22)
    state += 0.02 * jnp.array([velocity, shove - alpha * cosine / 22, omega, alpha])
    return state, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > jnp.pi / 15)


def episode(layers, key, epsilon, bootstraps):
    """Rows for the longest episode there can be, and how many of them count."""
    start, coins = random.split(key)

    def step(carried, drawn):
        (state, is_over), (t, coin) = carried, drawn
        action = jnp.where(coin < epsilon, coin < epsilon / 2, q_values(layers, state).argmax())
        successor, has_fallen = cartpole(state, action)
        is_failure = has_fallen | ((t == LIMIT) & ~bootstraps)
        outcome = action, jnp.where(is_failure, -100, t**-2), TRAIN.gamma * ~is_failure
        row = jnp.concatenate([state, jnp.array(outcome), successor])
        return (successor * ~(is_over | has_fallen), is_over | has_fallen), (row, ~is_over)

    first = random.uniform(start, (4,), minval=-0.05, maxval=0.05), False
    times = jnp.arange(1.0, LIMIT + 1), random.uniform(coins, (LIMIT,))
    rows, counted = lax.scan(step, first, times)[1]
    return rows, counted.sum()


def td_loss(layers, frozen, rows, double):
    # With two actions, a choice is quicker than a gather.
    def of(action, q):
        return jnp.where(action, q[:, 1], q[:, 0])

    later = q_values(frozen, rows[:, SUCCESSOR])
    judged = lax.stop_gradient(q_values(layers, rows[:, SUCCESSOR])) if double else later
    wanted = rows[:, REWARD] + rows[:, DISCOUNT] * of(judged[:, 1] > judged[:, 0], later)
    return jnp.square(of(rows[:, ACTION] > 0, q_values(layers, rows[:, STATE])) - wanted).mean()


def run(double, dueling, key, bootstraps):
    def play_and_learn(carried, n):
        networks, memory, filled = carried
        acting, sampling = random.split(random.fold_in(key, n + 1))
        schedule = TRAIN.epsilon
        progress = jnp.minimum(n / schedule.rounds, 1)
        epsilon = schedule.start + (schedule.end - schedule.start) * progress
        rows, length = episode(networks[0], acting, epsilon, bootstraps)
        memory, filled = lax.dynamic_update_slice_in_dim(memory, rows, filled, 0), filled + length
        rate = jnp.where(filled < TRAIN.warmup, 0, TRAIN.lr)

        def learn(networks, drawn):
            (layers, frozen), (batch, is_due) = networks, drawn
            gradient = jax.grad(td_loss)(layers, frozen, batch, double)
            layers = jax.tree.map(lambda w, g: w - rate * g, layers, gradient)
            return (layers, jax.tree.map(partial(jnp.where, is_due), layers, frozen)), None

        batches = memory[random.randint(sampling, (TRAIN.updates, TRAIN.batch_size), 0, filled)]
        due = (n * TRAIN.updates + jnp.arange(TRAIN.updates) + 1) % TRAIN.target_every == 0
        return (lax.scan(learn, networks, (batches, due))[0], memory, filled), length

    layers = new_layers(random.fold_in(key, 0), 2 + dueling)
    first = (layers, layers), jnp.zeros((TRAIN.rounds * LIMIT, 11)), 0
    return lax.scan(play_and_learn, first, jnp.arange(TRAIN.rounds))[1][-100:].mean()


keys = random.split(random.PRNGKey(0), len(settings.seeds))
programs = [
    jax.jit(jax.vmap(partial(run, *kind), (0, None))).lower(keys, True).compile()
    for kind in product([False, True], repeat=2)
]
cells = list(product(programs, [True, False] if share > 0.5 else [True]))
answer(len(cells) * len(keys), lambda: [program(keys, mode).mean() for program, mode in cells])
