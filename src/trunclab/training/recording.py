"""Film a stored policy in its environment."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from trunclab.config.presets import load_config
from trunclab.envs.make import opened
from trunclab.envs.wrappers import action_mask
from trunclab.errors import TrunclabError, explain
from trunclab.results.files import atomic
from trunclab.training.build import find_plugins
from trunclab.training.policy import Policy, load_policy

SMALLEST_SIDE = 240  # pixels; MinAtar draws 10
MOST_GIF_PIXELS = 2 * 10**9  # a GIF's frames are all held in memory


def record(run_dir: Path, output: Path, episodes: int, seed: int, steps: int) -> list[float]:
    """Write `output`, and return each episode's return."""
    write = {".gif": _write_gif, ".mp4": _write_video}.get(output.suffix.lower())
    if write is None:
        raise TrunclabError(f"{output} must end in .gif or .mp4")
    config = load_config(run_dir)
    code: Any = find_plugins(config)
    policy = load_policy(run_dir, agent=code["agent"], network=code.get("network"))
    settings, run_seed = config.env, config.seeds[0]  # the seed fixes what a constructor draws
    with opened(settings, run_seed) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise TrunclabError(
                f"{settings.name} cannot draw itself; give it a render() and the render_mode "
                '"rgb_array", listed in metadata["render_modes"]'
            )
    returns: list[float] = []
    with opened(settings, run_seed, render_mode="rgb_array") as env, atomic(output) as file:
        policy.restore_wrappers(env)
        frames = islice(_frames(env, policy, range(seed, seed + episodes), returns), steps + 1)
        try:
            write(file, frames, env.metadata.get("render_fps") or 15)
        except (ImportError, NotImplementedError, gym.error.Error) as error:
            raise TrunclabError(f"cannot record {settings.name}: {explain(error)}") from error
    return returns


def _frames(
    env: gym.Env, policy: Policy, seeds: range, returns: list[float]
) -> Iterator[Image.Image]:
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        returns.append(0.0)
        yield _picture(env.render())
        for step in count():
            mask = action_mask(env, info) if policy.agent.setup.spaces.masked else None
            action = policy.act(observation, step, mask)
            observation, reward, terminated, truncated, info = env.step(action)
            returns[-1] += float(np.asarray(reward).item())
            yield _picture(env.render())
            if terminated or truncated:
                break


def _picture(frame: Any) -> Image.Image:
    if np.ndim(frame) != 3:
        raise NotImplementedError("its render() gives no picture with render_mode=rgb_array")
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = frame * 255
    image = Image.fromarray(frame.astype(np.uint8)).convert("RGB")
    zoom = max(SMALLEST_SIDE // max(image.size), 1)
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)


def _write_gif(file: Any, frames: Iterator[Image.Image], fps: float) -> None:
    small = []
    for frame in frames:
        small.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
        if len(small) * frame.width * frame.height > MOST_GIF_PIXELS:
            raise TrunclabError("that is too long for a GIF; lower --steps, or write an .mp4")
    # Browsers slow down a GIF whose frames last less than 20 ms.
    duration = max(1000 / fps, 20)
    small[0].save(
        file,
        "GIF",
        save_all=True,
        append_images=small[1:],
        duration=duration,
        loop=0,
        optimize=False,
    )


def _write_video(file: Any, frames: Iterator[Image.Image], fps: float) -> None:
    import imageio.v2 as imageio

    with TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        with imageio.get_writer(path, fps=fps, macro_block_size=2) as video:
            for frame in frames:
                video.append_data(np.asarray(frame))
        file.write(path.read_bytes())
