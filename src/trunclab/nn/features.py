"""From stored rows to a network's inputs: one-hot categories, scaled numbers, and the clock."""

import numpy as np
import torch
from torch import Tensor, nn

from trunclab.config.schema import Config
from trunclab.envs.spaces import Part, Spaces

CLIP = 10.0  # standard deviations


class Features(nn.Module):
    """Its buffers are what a policy must know of the running statistics (see normalizer.py)."""

    mean: Tensor
    deviation: Tensor
    reward_scale: Tensor

    def __init__(self, config: Config, spaces: Spaces, clock_limit: int | None) -> None:
        super().__init__()
        self.spaces, self.clock_limit = spaces, clock_limit
        self.normalizes = config.train.normalize_observations
        self.parts = nn.ModuleList(
            OneHot(part) if part.kind == "category" else Scale(part) for part in spaces.parts
        )
        self.sizes = [
            int(sum(part.high) - sum(part.low)) * (part.kind == "category") + part.size
            for part in spaces.parts
        ]
        self.width = sum(self.sizes) + bool(clock_limit)
        shape = (len(config.seeds), 1, spaces.width * self.normalizes)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))
        self.register_buffer("reward_scale", torch.ones(len(config.seeds), 1))

    def forward(self, rows: Tensor, t: Tensor, seeds: slice = slice(None)) -> Tensor:
        """Rows [seeds, batch, row_width] at steps `t` become [seeds, batch, width]."""
        inputs, start = [], 0
        for part, module in zip(self.spaces.parts, self.parts, strict=True):
            own = slice(start, start := start + part.size)
            x = rows[..., own].float()
            if self.normalizes and part.kind != "category":
                x = ((x - self.mean[seeds, :, own]) / self.deviation[seeds, :, own]).clamp(
                    -CLIP, CLIP
                )
            else:
                x = module(x)
            inputs.append(x)
        if limit := self.clock_limit:
            steps_left = (limit - t).clamp(min=1)
            inputs.append((steps_left * (2 / limit) - 1).unsqueeze(2))
        return inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=2)

    def mask(self, rows: Tensor) -> Tensor | None:
        """Which actions are allowed, if the task says."""
        if not self.spaces.masked:
            return None
        return (rows[..., self.spaces.width :] != 0).unflatten(-1, self.spaces.choices)


class OneHot(nn.Module):
    element: Tensor
    category: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        ranges = [np.arange(low, high + 1) for low, high in zip(part.low, part.high, strict=True)]
        element = np.repeat(np.arange(part.size), [len(each) for each in ranges])
        self.register_buffer("element", torch.tensor(element), persistent=False)
        category = torch.tensor(np.concatenate(ranges), dtype=torch.float32)
        self.register_buffer("category", category, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] > 1:
            x = x.index_select(2, self.element)
        return (x == self.category).float()


class Scale(nn.Module):
    centre: Tensor
    radius: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.kind = part.kind
        low, high = (torch.tensor(bound, dtype=torch.float64) for bound in (part.low, part.high))
        bounded = (high > low) & (high - low < 1e30)  # float32's maximum also means "no bound"
        centre, radius = ((high + low) / 2).where(bounded, 0), ((high - low) / 2).where(bounded, 1)
        self.register_buffer("centre", centre.float(), persistent=False)
        self.register_buffer("radius", radius.float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "scaled":
            return (x - self.centre) / self.radius
        return x / 255 if self.kind == "pixel" else x
