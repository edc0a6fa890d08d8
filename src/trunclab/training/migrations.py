"""Bring a model.pt of an earlier format up to date."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trunclab.config.schema import Config
from trunclab.envs.spaces import Spaces
from trunclab.nn.features import Features
from trunclab.nn.network import as_images
from trunclab.training.witness import COUNT, made_up_rows

Model = dict[str, Any]


def migrated(model: Model, config: Config, spaces: Spaces) -> tuple[Model, Config]:
    """All but the weights' layout, which depends on the layers that they are loaded into."""
    if model["format"] < 2:
        model, config = _from_format_1(model, config, spaces)
    if model["format"] < 3:
        if config.train.normalize_observations:  # bytes were divided by 255 all the same
            is_byte = torch.tensor([p.kind == "pixel" for p in spaces.parts for _ in range(p.size)])
            model["statistics"]["mean"][..., is_byte] = 0
            model["statistics"]["deviation"][..., is_byte] = 255
        witness = model["witness"]
        for name in [name for name in witness if name.startswith("outputs")]:
            witness["outputs"] = witness.pop(name)  # the last is that of acting
        model["sources"] = {}  # a user's class has had to change since
    return model, config


def unstacked(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Before format 3 a weight had a first axis for the seed, and a layer's outputs came last."""
    wanted, modules, found = network.state_dict(), dict(network.named_modules()), {}
    for name, x in weights.items():
        new, layer = wanted.get(name, x), modules.get(name.rpartition(".")[0])
        if x.numel() == new.numel():
            if isinstance(layer, nn.Linear | nn.Conv2d) and new.ndim > 1:
                x = x[0].T.reshape(len(new), *new.shape[2:], -1).movedim(-1, 1)
            x = x.reshape(new.shape)
        found[name] = x
    return found


def _from_format_1(model: Model, config: Config, spaces: Spaces) -> tuple[Model, Config]:
    """It was always DQN's, and has no witness. One is computed from what its weights meant."""
    network, weights = model["network"], model["weights"]
    features = Features(config, spaces, network["clock_limit"])
    rows, t = torch.from_numpy(made_up_rows(spaces)), torch.zeros(1, COUNT, dtype=torch.int64)
    x, clock = features(rows, t).tensor_split([sum(features.sizes)], dim=2)
    if network["convolutions"]:
        x = as_images(x[0], spaces.images[0][1])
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
