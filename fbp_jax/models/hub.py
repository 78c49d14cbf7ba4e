"""Checkpoints from the Hugging Face hub. Each is fetched once, and then read from our own cache."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from safetensors import SafetensorError, safe_open

from fbp_jax.core import storage
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.progress import working
from fbp_jax.models.layouts import TEXT_TOWER

FILE_NAME = "model.safetensors"
# The commit to download. Any other hub name is taken from its main branch.
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/siglip2-large-patch16-256": "787800c8990e6f058423089178e718139608408c",
    "microsoft/swin-tiny-patch4-window7-224": "d00d478bfaf1f417d34a1186673ad4b4be264c51",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

_READ_AHEAD = 8 * 2**20  # bytes, so that small tensors do not each cost a request
_FETCH_ELSEWHERE = "`fbp fetch` on a machine with a network, with $FBP_CACHE_DIR on a disk that both can reach"


def fetch_checkpoint(hub_name: str) -> Path:
    """The checkpoint's safetensors file, without its text tower if it has one."""

    def build(folder: Path) -> None:
        ways_out = [
            f"--config.prior.weights=PATH, if you have its {FILE_NAME} (for a second backbone, second_weights)",
            _FETCH_ELSEWHERE,
            "--config.prior.weights=none, to start from random weights at a cost in accuracy",
            "--config scut5500_cpu, whose prior is a pretrained ResNet18",
        ]
        with working(f"Fetching {hub_name}"), _explaining_failure(f"the weights {hub_name}", ways_out):
            with _open(hub_name, FILE_NAME) as source, (folder / FILE_NAME).open("wb") as target:
                _copy_image_tower(source, target)
            if not _is_whole(folder / FILE_NAME):
                raise ValueError("the file is incomplete")

    key = hub_name.replace("/", "--")
    return storage.cached("weights", key, build, lambda folder: _is_whole(folder / FILE_NAME)) / FILE_NAME


def fetch_config(hub_name: str) -> dict[str, Any]:
    """The checkpoint's `config.json`, with `image_mean` and `image_std` if its preprocessor states them."""

    def read(file_name: str) -> dict[str, Any]:
        with _open(hub_name, file_name) as file:
            return dict(json.load(file))

    def build(folder: Path) -> None:
        with _explaining_failure(f"the config of {hub_name}", ["Check the name", _FETCH_ELSEWHERE]):
            config, preprocessor = read("config.json"), {}
            with suppress(FileNotFoundError):
                preprocessor = read("preprocessor_config.json")
        if not preprocessor.get("do_normalize", True):
            preprocessor = {"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}
        statistics = {key: preprocessor[key] for key in ("image_mean", "image_std") if preprocessor.get(key)}
        (folder / "config.json").write_text(json.dumps(config | statistics))

    folder = storage.cached("weights", f"{hub_name}/config".replace("/", "--"), build)
    return json.loads((folder / "config.json").read_bytes())


def _open(hub_name: str, file_name: str) -> BinaryIO:
    """The file in the hub's own cache, or else on the hub, where only the ranges that are read are downloaded."""
    from huggingface_hub import HfFileSystem, try_to_load_from_cache

    revision = REVISIONS.get(hub_name)
    local = try_to_load_from_cache(hub_name, file_name, revision=revision)
    if isinstance(local, str) and (file_name != FILE_NAME or _is_whole(Path(local))):
        return open(local, "rb")
    return HfFileSystem().open(f"{hub_name}/{file_name}", revision=revision, block_size=_READ_AHEAD)


def _copy_image_tower(source: BinaryIO, target: BinaryIO) -> None:
    """A safetensors file is the length of a JSON header, that header, and the tensors at the offsets that it gives."""
    header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
    tensors_start = source.tell()
    names = [name for name in header if not name.startswith(("__metadata__", *TEXT_TOWER))]
    ranges = sorted((*header[name]["data_offsets"], name) for name in names)
    kept, length = {}, 0
    for start, end, name in ranges:
        kept[name] = header[name] | {"data_offsets": [length, length + end - start]}
        length += end - start
    encoded = json.dumps(kept).encode()
    encoded += b" " * (-len(encoded) % 8)  # Keeps the tensors aligned.
    target.write(len(encoded).to_bytes(8, "little") + encoded)
    for start, end, _ in ranges:
        source.seek(tensors_start + start)
        target.write(source.read(end - start))


def _is_whole(path: Path) -> bool:
    """Opening a safetensors file checks its length against its header, whichever program wrote it."""
    try:
        with safe_open(path, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


@contextmanager
def _explaining_failure(what: str, ways_out: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        reason = str(error).strip().partition("\n")[0]
        reason = f"not found: {reason}" if isinstance(error, FileNotFoundError) else reason
        raise FbpError(f"Could not download {what} ({reason}). Ways out:\n{listing(ways_out)}") from error
