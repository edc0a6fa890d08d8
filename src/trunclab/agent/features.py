"""From stored rows to the network's inputs: one-hot categories, scaled pixels and bounds."""

import numpy as np
import torch
from torch import Tensor, nn

from trunclab.architecture import channels_first
from trunclab.spaces import Part, Spaces


class Features(nn.Module):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.parts = nn.ModuleList(
            OneHot(part) if part.kind == "category" else Scale(part) for part in spaces.parts
        )

    def forward(self, rows: Tensor) -> Tensor:
        pieces = rows.float().split([part.size for part in self.spaces.parts], dim=2)
        inputs = [part(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        return inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=2)

    def as_images(self, x: Tensor) -> Tensor:
        """[seeds, batch, height, width, channels], with stacked frames as more channels."""
        frame = self.spaces.image
        assert frame is not None
        x = x.unflatten(2, (self.spaces.frame_stack, *frame))
        order = (4, 5, 2, 3) if channels_first(frame) else (3, 4, 2, 5)
        return x.permute(0, 1, *order).flatten(4).contiguous()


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
