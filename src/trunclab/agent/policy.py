"""A trained policy: model.pt, written and read."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.agent.network import QNetwork
from trunclab.architecture import Architecture
from trunclab.errors import NOT_A_RUN, TrunclabError
from trunclab.results.files import DamagedFile, atomic, read_run


class Policy:
    """Greedy in one seed's network. Only `time_aware` policies read `step`."""

    def __init__(self, network: QNetwork) -> None:
        self.network = network
        self._spaces = network.architecture.spaces

    @torch.no_grad()
    def q_values(self, observation: Any, step: int = 0) -> NDArray[np.float32]:
        """A value for each action, from one observation as the environment gives it."""
        row = np.empty(self._spaces.row_width, self._spaces.dtype)
        self._spaces.encode(observation, row)
        row = row[: self._spaces.width]
        t = torch.tensor([[step]], dtype=torch.float32)
        return self.network(torch.from_numpy(row)[None, None], t)[0, 0].numpy()

    def act(self, observation: Any, step: int = 0) -> Any:
        """The best action, as `env.step` takes it."""
        return self._spaces.env_action(int(self.q_values(observation, step).argmax()))


def save_policy(run_dir: Path, network: QNetwork, lane: int) -> None:
    weights = {
        name: tensor[lane : lane + 1].to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }
    # torch.save hides a full disk behind an error of its own, so it writes to memory.
    buffer = io.BytesIO()
    torch.save({"network": network.architecture.to_dict(), "weights": weights}, buffer)
    with atomic(run_dir / "model.pt") as file:
        file.write(buffer.getbuffer())


def load_policy(run_dir: str | Path) -> Policy:
    """The final policy of the run in `<out>/<cell>/seed_<k>`."""
    run_dir = Path(run_dir)
    if not (run_dir / "run.json").is_file():
        raise TrunclabError(NOT_A_RUN.format(run_dir))
    if (status := read_run(run_dir)["status"]) != "done":
        raise TrunclabError(f"{run_dir} has no policy, because its status is {status}")
    path = run_dir / "model.pt"
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
            if archive.testzip() is not None:
                raise DamagedFile(path, "a checksum does not match")
        model = torch.load(path, weights_only=True)
    except (OSError, zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError) as error:
        raise DamagedFile(path, str(error).splitlines()[0]) from error
    network = QNetwork(Architecture.from_dict(model["network"]), [torch.Generator()])
    network.load_state_dict(model["weights"])
    return Policy(network)
