"""Bring a model.pt of an earlier format up to date."""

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
    if model["format"] < 2:
        model, config = _from_format_1(model, config, spaces)
    if model["format"] < 3 and config.train.normalize_observations:
        # Bytes were divided by 255, whatever their statistics.
        is_byte = torch.tensor([p.kind == "pixel" for p in spaces.parts for _ in range(p.size)])
        model["statistics"]["mean"][..., is_byte] = 0
        model["statistics"]["deviation"][..., is_byte] = 255
    return model, config


def _from_format_1(
    model: dict[str, Any], config: Config, spaces: Spaces
) -> tuple[dict[str, Any], Config]:
    """It was always DQN's, and has no witness. One is computed from what its weights meant."""
    network, weights = model["network"], model["weights"]
    features = Features(config, spaces, network["clock_limit"])
    rows = torch.from_numpy(made_up_rows(spaces, Draws([0], Stream.STARTS), 16))
    t = torch.zeros(1, 16, dtype=torch.int64)
    x, clock = features(rows, t).tensor_split([sum(features.sizes)], dim=2)
    if network["convolutions"]:
        x = as_images(x, spaces.images[0][1])[0].permute(0, 3, 1, 2)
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
