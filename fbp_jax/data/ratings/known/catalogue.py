"""The named datasets: what they are, where to get them, and how their folders are recognised."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.ratings.known import celeba, lsafbd, scut
from fbp_jax.data.ratings.layouts.folders import subfolders
from fbp_jax.settings.reading import ReadOptions


@dataclass(frozen=True)
class Known:
    title: str
    folder: str  # its usual name under $FBP_DATA_DIR
    where: str  # completes "Get it from ..."
    licence: str
    matches: Callable[[Path], bool]
    read: Callable[[Path, ReadOptions], Dataset]
    parts: tuple[str, ...] = ()  # folders and files in it that stand for the whole


KNOWN = {
    "scut5500": Known(
        "SCUT-FBP5500",
        "SCUT-FBP5500_v2",
        "https://github.com/HCIILAB/SCUT-FBP5500-Database-Release",
        "SCUT-FBP5500 may be used for non-commercial research only.",
        scut.is_scut5500,
        scut.read_scut5500,
        ("Images", "train_test_files"),
    ),
    "scut500": Known(
        "SCUT-FBP",
        "SCUT-FBP",
        "its authors at South China University of Technology (Xie, Liang, Jin, Xu and Li, 2015)",
        "SCUT-FBP may be used for non-commercial research only.",
        scut.is_scut500,
        scut.read_scut500,
        ("Data_Collection", "Rating_Collection", scut.VOTES_500),
    ),
    "lsafbd": Known(
        "LSAFBD",
        "LSAFBD",
        "the authors of FBP-Diffusion, whose group made it; it is not public",
        "LSAFBD is private: the terms agreed with its owners apply.",
        lsafbd.is_lsafbd,
        lsafbd.read_lsafbd,
        ("images", "train", "test"),
    ),
    "celeba": Known(
        "CelebA",
        "CelebA",
        "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html (the aligned images and the attribute list)",
        "CelebA may be used for non-commercial research only, and may not be redistributed.",
        celeba.is_celeba,
        celeba.read_celeba,
        ("img_align_celeba", "Img", "Anno", *celeba.ATTRIBUTES),
    ),
}


def recognise(path: Path) -> tuple[Known, Path] | None:
    """The named dataset that `path` is, is a part of, or holds, with that dataset's folder."""
    for known in KNOWN.values():
        places = [path]
        while places[-1].name in known.parts:
            places.append(places[-1].parent)
        for place in reversed(places):
            if known.matches(place):
                return known, place
    inner = subfolders(path) if path.is_dir() else []
    found = [(known, f) for f in inner if os.access(f, os.X_OK) for known in KNOWN.values() if known.matches(f)]
    if len(found) > 1:
        raise FbpError(f"{path} holds several datasets. Give one of them:\n{listing(f for _, f in found)}")
    return found[0] if found else None


def locate(name: str) -> Path:
    """The folder of a named dataset under $FBP_DATA_DIR (default `data`), whatever it is called there."""
    known, root = KNOWN[name], Path(os.environ.get("FBP_DATA_DIR") or "data").expanduser().absolute()
    usual = root / known.folder
    nearby = [folder for parent in (usual, root) if parent.is_dir() for folder in subfolders(parent)]
    for folder in (usual, *nearby, root):
        if os.access(folder, os.X_OK) and known.matches(folder):
            return folder
    raise FbpError(
        f"{known.title} is not in {root}. Get it from {known.where}. Unpack it as {usual}, or point --data "
        "at its folder, or set FBP_DATA_DIR to the folder above."
    )
