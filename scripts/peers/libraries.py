"""Other libraries' PPO and SAC at one cell's settings, and the cost of stepping its task alone."""

import sys
from functools import partial

from peer import answer, seeds, settings, share

TRAIN, PPO, HIDDEN = settings.train, getattr(settings, "ppo", None), settings.algo.hidden
STEPS = TRAIN.rounds * TRAIN.collect


def rejax():
    import jax
    from rejax import SAC

    agent = SAC.create(
        env=settings.env.id, total_timesteps=STEPS, eval_freq=STEPS, skip_initial_evaluation=True,
        num_envs=TRAIN.envs, hidden_layer_sizes=HIDDEN, batch_size=TRAIN.batch_size,
        buffer_size=min(STEPS, TRAIN.buffer_size), fill_buffer=TRAIN.warmup, learning_rate=TRAIN.lr,
        gamma=TRAIN.gamma, polyak=1 - TRAIN.tau,
    )  # fmt: skip
    program = jax.jit(agent.train).lower(jax.random.PRNGKey(0)).compile()
    answer(len(seeds), lambda: [program(jax.random.PRNGKey(n))[1][1].mean() for n in seeds])


def baselines(library):
    """Stable-Baselines3, or SBX, which has its interface. One run, or part of one."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(settings.env.id, TRAIN.envs)
    if TRAIN.normalize_observations or TRAIN.normalize_rewards:
        envs = VecNormalize(envs, True, TRAIN.normalize_observations, TRAIN.normalize_rewards)
    if PPO:
        build = partial(
            __import__(library).PPO, n_steps=TRAIN.collect // TRAIN.envs, n_epochs=PPO.epochs,
            clip_range=PPO.clip, gae_lambda=PPO.gae_lambda,
            max_grad_norm=TRAIN.grad_clip or float("inf"),
        )  # fmt: skip
    else:
        build = partial(
            __import__(library).SAC, learning_starts=TRAIN.warmup, buffer_size=TRAIN.buffer_size,
            tau=TRAIN.tau, train_freq=TRAIN.collect, gradient_steps=TRAIN.updates,
        )  # fmt: skip
    model = build(
        "MlpPolicy", envs, learning_rate=TRAIN.lr, batch_size=TRAIN.batch_size, gamma=TRAIN.gamma,
        policy_kwargs={"net_arch": HIDDEN}, seed=seeds[0], device="cpu",
    )  # fmt: skip
    idle = 0 if PPO else TRAIN.warmup  # these steps make no update, and are taken as free
    model.learn(idle + 2 * TRAIN.collect)
    rounds = max(round(share * (STEPS - idle) / TRAIN.collect), 1)

    def learn():
        model.learn(rounds * TRAIN.collect, reset_num_timesteps=False)
        return []

    answer(rounds * TRAIN.collect / (STEPS - idle), learn)


def rltools():
    """It compiles itself with the machine's C++ compiler, and steps the task through Gymnasium."""
    import gymnasium as gym
    import rltools

    def task():
        return gym.wrappers.RescaleAction(gym.make(settings.env.id), -1, 1)

    shared = {"enable_evaluation": False, "GAMMA": TRAIN.gamma, "OPTIMIZER_ALPHA": TRAIN.lr}
    for part in ("ACTOR", "CRITIC"):
        shared |= {f"{part}_HIDDEN_DIM": HIDDEN[0], f"{part}_NUM_LAYERS": len(HIDDEN) + 1}
    if PPO:  # with its own default of ReLU, which is cheaper than our tanh
        module = rltools.PPO(
            task, STEP_LIMIT=TRAIN.rounds, N_ENVIRONMENTS=TRAIN.envs, N_EPOCHS=PPO.epochs,
            ON_POLICY_RUNNER_STEPS_PER_ENV=TRAIN.collect // TRAIN.envs, BATCH_SIZE=TRAIN.batch_size,
            EPISODE_STEP_LIMIT=task().spec.max_episode_steps, **shared,
        )  # fmt: skip
    else:
        module = rltools.SAC(
            task, STEP_LIMIT=STEPS, ACTOR_BATCH_SIZE=TRAIN.batch_size,
            CRITIC_BATCH_SIZE=TRAIN.batch_size, N_WARMUP_STEPS=TRAIN.warmup, **shared,
        )  # fmt: skip

    def learn():
        for state in map(module.State, seeds):
            while not state.step():
                pass
        return []

    answer(len(seeds), learn)


def stepping():
    """Random actions, drawn beforehand."""
    import gymnasium as gym

    env = gym.make(settings.env.id)
    actions = [env.action_space.sample() for _ in range(1000)]

    def play():
        for seed in seeds:
            env.reset(seed=seed)
            for n in range(STEPS):
                if any(env.step(actions[n % len(actions)])[2:4]):
                    env.reset()
        return []

    answer(len(seeds), play)


{
    "rejax": rejax,
    "SBX": partial(baselines, "sbx"),
    "Stable-Baselines3": partial(baselines, "stable_baselines3"),
    "RLtools": rltools,
    "stepping": stepping,
}[sys.argv[3]]()
