"""Bring a model.pt of format 1, which was always DQN's, up to date."""

from dataclasses import replace
from typing import Any

import torch

from trunclab.config import Config
from trunclab.parts.features import Features
from trunclab.parts.network import as_images
from trunclab.run.made_up import made_up_rows
from trunclab.spaces import Spaces
from trunclab.streams import Draws, Stream


def migrated(
    model: dict[str, Any], config: Config, spaces: Spaces
) -> tuple[dict[str, Any], Config]:
    """It has no witness, so one is computed from what its weights meant when they were stored."""
    network, weights = model["network"], model["weights"]
    features = Features(config, spaces, network["clock_limit"])
    rows = torch.from_numpy(made_up_rows(spaces, Draws([0], Stream.STARTS), 16))
    t = torch.zeros(1, 16, dtype=torch.int64)
    x, clock = features(rows, t).tensor_split([sum(features.sizes)], dim=2)
    if network["convolutions"]:
        x = as_images(x, spaces.frame_stack, spaces.images[0][1])[0].permute(0, 3, 1, 2)
        for i, (_, _, kernel, stride) in enumerate(network["convolutions"]):
            filters = weights[f"convolutions.{i}.weight"][0].unflatten(0, (kernel, kernel, -1))
            bias = weights[f"convolutions.{i}.bias"][0, 0]
            x = torch.conv2d(x, filters.permute(3, 2, 0, 1), bias, stride).relu()
        x = x.permute(0, 2, 3, 1).flatten(1)[None]
    else:  # a picture inside a Dict was flattened
        config = replace(config, algo=replace(config.algo, conv=()))
    x = torch.cat([x, clock], dim=2)
    for i in range(len(config.algo.hidden)):
        x = (x @ weights[f"hidden.{i}.weight"] + weights[f"hidden.{i}.bias"]).relu()
    q = x @ weights["head.weight"] + weights["head.bias"]
    if network["dueling"]:
        q = q[..., :1] + q[..., 1:] - q[..., 1:].mean(dim=2, keepdim=True)
    witness = {"rows": rows, "t": t, "values": q.amax(2), "outputs 0": q}
    added = {"statistics": features.state_dict(), "sources": {}, "masks": torch.zeros(1, 0)}
    return model | added | {"witness": witness}, config
