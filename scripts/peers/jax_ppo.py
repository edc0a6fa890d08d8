"""PPO compiled whole by JAX, with its own Pendulum. It logs nothing and normalises no inputs.

Seeds train one after another, which is quicker on a CPU than side by side.
"""

from itertools import pairwise

import jax
import optax
from jax import lax, random
from jax import numpy as jnp
from peer import answer, seeds, settings

TRAIN, PPO, LIMIT = settings.train, settings.ppo, 200
STEPS, BATCHES = TRAIN.collect // TRAIN.envs, TRAIN.collect // TRAIN.batch_size
REWARD_SCALE = 0.1
optimizer = optax.adam(TRAIN.lr, eps=1e-5)
if TRAIN.grad_clip:
    optimizer = optax.chain(optax.clip_by_global_norm(TRAIN.grad_clip), optimizer)


def new_layers(key, head_gain):
    layers = []
    for n, sizes in enumerate(pairwise([3, *settings.algo.hidden, 1])):
        initial = jax.nn.initializers.orthogonal(head_gain if sizes[1] == 1 else 2**0.5)
        layers.append((initial(random.fold_in(key, n), sizes), jnp.zeros(sizes[1])))
    return layers


def output(layers, x):
    for n, (weight, bias) in enumerate(layers):
        x = (jnp.tanh(x) if n else x) @ weight + bias
    return x.squeeze(-1)


def starts(key, *shape):
    theta, omega = random.uniform(key, (2, *shape), minval=-1)
    return jnp.pi * theta, omega


def observed(theta, omega):
    return jnp.stack([jnp.cos(theta), jnp.sin(theta), omega], axis=-1)


def pendulum(theta, omega, torque):
    torque = torque.clip(-2, 2)
    from_top = jnp.remainder(theta + jnp.pi, 2 * jnp.pi) - jnp.pi
    cost = from_top * from_top + omega * omega / 10 + torque * torque / 1000
    omega = (omega + 0.75 * jnp.sin(theta) + 0.15 * torque).clip(-8, 8)
    return (theta + omega / 20, omega), -cost


def surrogate(model, batch):
    (actor, log_std, critic), (x, action, old_log_prob, advantage, wanted) = model, batch
    log_prob = -jnp.square((action - output(actor, x)) / jnp.exp(log_std)) / 2 - log_std
    ratio = jnp.exp(log_prob - old_log_prob)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(advantage * ratio, advantage * ratio.clip(1 - PPO.clip, 1 + PPO.clip))
    return (PPO.value_weight * jnp.square(output(critic, x) - wanted) - gain).mean()


def descend(learner, batch):
    model, moments = learner
    change, moments = optimizer.update(jax.grad(surrogate)(model, batch), moments)
    return (optax.apply_updates(model, change), moments), None


def run(key, bootstraps):
    def play_and_learn(carried, n):
        learner, state = carried
        actor, log_std, critic = learner[0]
        exploring, resetting, shuffling = random.split(random.fold_in(key, n), 3)
        noise = random.normal(exploring, (STEPS, TRAIN.envs))
        timeouts = (n * STEPS + jnp.arange(STEPS) + 1) % LIMIT == 0

        def step(state, drawn):
            noise, is_timeout, fresh = drawn
            x = observed(*state)
            action = output(actor, x) + jnp.exp(log_std) * noise
            reached, reward = pendulum(*state, action)
            state = tuple(jnp.where(is_timeout, *pair) for pair in zip(fresh, reached, strict=True))
            return state, (x, action, reward, observed(*reached))

        drawn = noise, timeouts, starts(resetting, STEPS, TRAIN.envs)
        state, (x, action, reward, successor) = lax.scan(step, state, drawn)
        value = output(critic, x)
        later = output(critic, successor) * (bootstraps | ~timeouts)[:, None]
        errors = REWARD_SCALE * reward + TRAIN.gamma * later - value

        def trace(advantage, step):
            advantage = step[0] + TRAIN.gamma * PPO.gae_lambda * ~step[1] * advantage
            return advantage, advantage

        advantage = lax.scan(trace, 0 * value[0], (errors, timeouts), reverse=True)[1]
        columns = x, action, -noise * noise / 2 - log_std, advantage, advantage + value
        places = jnp.tile(jnp.arange(TRAIN.collect), (PPO.epochs, 1))
        places = random.permutation(shuffling, places, 1, True).reshape(PPO.epochs * BATCHES, -1)
        batches = [lax.collapse(column, 0, 2)[places] for column in columns]
        return (lax.scan(descend, learner, batches)[0], state), None

    acting, valuing, starting, testing, key = random.split(key, 5)
    model = new_layers(acting, 0.01), jnp.log(PPO.initial_std), new_layers(valuing, 1.0)
    first = (model, optimizer.init(model)), starts(starting, TRAIN.envs)
    (((actor, *_), _), _), _ = lax.scan(play_and_learn, first, jnp.arange(TRAIN.rounds))

    def greedily(state, _):
        return pendulum(*state, output(actor, observed(*state)))

    return (
        LIMIT * lax.scan(greedily, starts(testing, settings.eval.episodes), length=LIMIT)[1].mean()
    )


program = jax.jit(run).lower(random.PRNGKey(0), True).compile()
answer(len(seeds), lambda: [program(random.PRNGKey(seed), True) for seed in seeds])
