"""A network in a safetensors file, with its layers described in the file's metadata."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from withstand.errors import InputError
from withstand.layers import Conv, Linear, MaxPool, Mix, ReLU, Scale
from withstand.network import Network

FORMAT_VERSION = 1
LAYERS = {kind.__name__: kind for kind in (Linear, Conv, Scale, Mix, MaxPool, ReLU)}


def save_network(network: Network, path: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "input_shape": network.input_shape,
        "classes": network.classes,
        "layers": [[type(layer).__name__, layer.arguments] for layer in network.layers],
    }
    tensors = {name: tensor.cpu().clone() for name, tensor in network.chain.state_dict().items()}
    # One metadata key only: safetensors writes several in a random order, which would change the hash.
    save_file(tensors, path, metadata={"withstand": json.dumps(description)})


def load_network(path: Path) -> Network:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["withstand"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer release of withstand; upgrade to read it")
        layers = []
        for index, (kind, arguments) in enumerate(description["layers"]):
            prefix = f"{index}."
            own = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
            layers.append(LAYERS[kind](**own, **arguments))
        return Network(description["input_shape"], layers, description["classes"])
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError):
        raise InputError(f"{path} is damaged, or is not a model that withstand saved") from None
