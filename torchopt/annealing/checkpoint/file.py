"""The checkpoint file: safetensors, with a JSON document and a checksum in its metadata.

In memory a checkpoint is a tree of dicts and lists, whose leaves are plain values and tensors.
In the document, `{"$tensor": name}` stands for a tensor.
"""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from torchopt.annealing.checkpoint.migration import upgraded
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import atomic_path

FORMAT = "torchopt annealing checkpoint"
VERSION = 3


def write_tree(path: Path, tree: Any) -> None:
    """Replace the file at `path` with `tree`, wholly or not at all."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value.item()  # a NumPy scalar
        # A copy, since safetensors refuses tensors that share their storage.
        name = str(len(tensors))
        tensors[name] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"$tensor": name}

    document = json.dumps(tree, default=set_aside)
    metadata = {"format": FORMAT, "version": str(VERSION), "document": document}
    metadata["checksum"] = _checksum(document, tensors)
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tree(path: Path) -> Any:
    """Read a checkpoint of any format so far, or refuse a damaged or foreign file."""
    remedy = "it was left untouched; move it away to start afresh"
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"not a checkpoint of an annealing run; {remedy}", path)
            if (version := int(metadata["version"])) > VERSION:
                raise InputError(
                    f"the checkpoint has the newer format {version}, and this torchopt reads "
                    f"up to {VERSION}; upgrade it",
                    path,
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["document"], tensors) != metadata["checksum"]:
            raise ValueError("its checksum is wrong")
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"damaged, or not a checkpoint ({error}); {remedy}", path) from None
    tree = json.loads(
        metadata["document"],
        object_hook=lambda node: tensors[node["$tensor"]] if "$tensor" in node else node,
    )
    return upgraded(tree, version)


def _checksum(document: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(document.encode())
    for _, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{tensor.dtype}{list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
