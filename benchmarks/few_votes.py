"""What the default recipe makes of few votes, judged on the votes that were held back.

    pip install sureal crowd-kit
    python -m benchmarks.few_votes DATA

DATA holds the folders SCUT-FBP5500_v2, OMI and London.
"""

import argparse
import contextlib
import csv
import io
import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import fbp_jax
from fbp_jax.core.dataset import Dataset, factorise
from fbp_jax.core.sheets import write_csv
from fbp_jax.data.ratings.read import read_dataset
from fbp_jax.maths.calibration import Z
from fbp_jax.maths.votes import vote_table
from fbp_jax.settings.reading import ReadOptions

_CROWDS = 6  # drawn from London for each row
_VOTES_A_RATER = 15


def train(folder: Path, data: Path, **settings: Any) -> fbp_jax.Run:
    """Each `setting` is a key under `data.`, with `__` for a dot."""
    overrides = {f"data.{key.replace('__', '.')}": value for key, value in settings.items()}
    return fbp_jax.train(data=data, workdir=tempfile.mkdtemp(dir=folder), overrides=overrides)


def omi_votes(root: Path, folder: Path) -> Path:
    shutil.unpack_archive(root / "OMI/attribute_ratings.zip", folder)
    return folder / "attribute_ratings.csv"


def moments(data: Dataset) -> np.ndarray:
    """[3, N] each image's number of votes, their sum, and the sum of their squares."""
    votes = vote_table(data, raters=False)
    return np.array([votes.total(votes.value**power, len(data)) for power in range(3)])


def judge_consensus(run: fbp_jax.Run) -> tuple[float, float]:
    """How many raw votes would have the consensus's squared error, and the share that its interval covers.

    The mean of the held-back votes is noisy itself. That is taken from the error, and added to the interval.
    """
    count, total, squares = moments(run.dataset) - moments(run.training_dataset)
    kept, found = count > 1, run.arrays("consensus")
    count, mean = count[kept], total[kept] / count[kept]
    noise = (squares[kept] - count * mean**2) / (count - 1)
    errors = found["mean"][kept].clip(*run.dataset.score_range) - mean
    reach = Z * np.sqrt(found["variance"][kept] + found["shared"] + noise / count)
    return noise.mean() / (errors**2 - noise / count).mean(), (np.abs(errors) <= reach).mean()


def thinned(name: str, data: Path, sizes: tuple[int, ...], folder: Path, **settings: Any) -> Iterator[str]:
    for votes in sizes:
        traits = train(folder, data, votes_per_image=votes, test_share=0.2, **settings).traits
        worth, covered = np.median([judge_consensus(trait) for trait in traits], 0)
        pearson, coverage = (np.median([t.metrics["model"][key] for t in traits]) for key in ("pearson", "coverage"))
        yield f"| {name} | {votes} | {worth:.1f} | {100 * covered:.1f} | {pearson:.3f} | {100 * coverage:.1f} |"


def worth(root: Path, folder: Path) -> Iterator[str]:
    yield "| Data | Votes an image | Consensus: worth | Covers, % | Unseen faces: Pearson | Covers, % |"
    yield from thinned("SCUT-FBP5500", root / "SCUT-FBP5500_v2", (1, 3, 10, 30), folder)
    of_omi = {"read__traits": "all", "read__skip_missing": True, "read__images": str(root / "OMI/images")}
    yield from thinned("OMI, median of 34 traits", omi_votes(root, folder), (1, 3, 10), folder, **of_omi)


def uneven(root: Path, folder: Path) -> Iterator[str]:
    """One table in which images have 1, 3, 10 or 30 votes, cross-validated."""
    data, rng = read_dataset(root / "SCUT-FBP5500_v2"), np.random.default_rng(0)
    rows = (
        {"image": path, "rating": vote, "group": group}
        for path, counts, group in zip(data.paths, data.votes.astype(int), data.groups, strict=True)
        for vote in rng.permutation(np.repeat([1, 2, 3, 4, 5], counts))[: rng.choice([1, 3, 10, 30])].tolist()
    )
    write_csv(folder / "uneven.csv", ["image", "rating", "group"], rows)
    run = train(folder, folder / "uneven.csv", split="cross_validation")
    data, found = run.dataset.take(run.held_out.rows), run.held_out
    covered = (found.low <= data.scores) & (data.scores <= found.high)
    parts = {f"With {size} votes": data.panel_sizes == size for size in (1, 3, 10, 30)} | data.group_rows
    yield "| Images | Covers, % | Width |"
    for name, rows in parts.items():
        yield f"| {name} | {100 * covered[rows].mean():.1f} | {(found.high - found.low)[rows].mean():.2f} |"


def traits(root: Path, folder: Path) -> Iterator[str]:
    yield "| OMI's means | Mean Pearson | Seconds |"
    for name in ("trustworthy", "attractive", "all"):  # The first run fills the caches.
        began = time.monotonic()
        run = train(folder, root / "OMI/attribute_means.csv", read__traits=name, read__images=str(root / "OMI/images"))
        pearson = np.mean([trait.metrics["model"]["pearson"] for trait in run.traits])
        yield f"| {name} | {pearson:.3f} | {time.monotonic() - began:.0f} |"


def denoiser(root: Path, folder: Path) -> Iterator[str]:
    yield "| OMI's sliders | Log-loss of a held-out vote: closed form | Denoiser |"
    for name in ("attractive", "trustworthy", "dominant"):
        settings = {"traits": name, "skip_missing": True, "images": str(root / "OMI/images")}
        overrides = {f"data.read.{key}": value for key, value in settings.items()}
        overrides |= {"data.test_share": 0.3, "diffusion.denoiser": "velocity"}
        run = fbp_jax.train(data=omi_votes(root, folder), workdir=folder / name, overrides=overrides)
        closed, sampled = (run.metrics[key]["vote_log_loss"] for key in ("prior", "diffusion"))
        yield f"| {name} | {closed:.4f} | {sampled:.4f} |"


def sparse_crowd(votes: np.ndarray, each: int, careless: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """From every rater's `votes` [N, R]: a few raters' [N, r], NaN where not cast, and the other raters' means."""
    order, size = rng.permutation(votes.shape[1]), len(votes) * each // _VOTES_A_RATER
    crowd = votes[:, order[:size]]
    for rater in range(round(careless * size)):  # By turns they answer at random, or always alike.
        crowd[:, rater] = rng.integers(1, 8, len(votes) if rater % 2 else None)
    crowd[rng.random(crowd.shape).argsort(1) >= each] = np.nan
    return crowd, votes[:, order[size:]].mean(1)


def by_peers(crowd: np.ndarray) -> dict[str, np.ndarray]:
    import pandas as pd
    from crowdkit.aggregation import DawidSkene, OneCoinDawidSkene
    from sureal.dataset_reader import RawDatasetReader
    from sureal.subjective_model import BiasremvSubjrejMosModel, SubjectMLEModelProjectionSolver

    clips = [{"content_id": 0, "asset_id": n, "path": str(n), "os": row.tolist()} for n, row in enumerate(crowd)]
    reader = RawDatasetReader(SimpleNamespace(ref_videos=[{"content_id": 0, "path": ""}], dis_videos=clips))
    models = {"SUREAL, P.910": SubjectMLEModelProjectionSolver, "SUREAL, P.913": BiasremvSubjrejMosModel}
    with contextlib.redirect_stdout(io.StringIO()):  # SUREAL prints each iteration.
        found = {name: np.array(model(reader).run_modeling()["quality_scores"]) for name, model in models.items()}
    task, worker = np.nonzero(np.isfinite(crowd))
    answers = pd.DataFrame({"task": task, "worker": worker, "label": crowd[task, worker].astype(int)})
    for name, model in (("Dawid-Skene", DawidSkene(n_iter=20)), ("one coin", OneCoinDawidSkene(n_iter=20))):
        chances = model.fit_predict_proba(answers).sort_index().fillna(0)
        found[f"crowd-kit, {name}"] = chances.to_numpy(float) @ chances.columns.to_numpy(float)
    means = np.nanmean(crowd, 1)  # They also stand in where a peer rejects all of an image's raters.
    return {"Raw means": means} | {name: np.where(np.isfinite(own), own, means) for name, own in found.items()}


def by_us(crowd: np.ndarray, paths: np.ndarray, folder: Path) -> np.ndarray:
    cast = zip(*np.nonzero(np.isfinite(crowd)), strict=True)
    rows = ({"image": paths[n], "rater": f"r{r}", "rating": int(crowd[n, r])} for n, r in cast)
    write_csv(table := Path(tempfile.mkdtemp(dir=folder), "crowd.csv"), ["image", "rater", "rating"], rows)
    run = train(table.parent, table, test_share=0, read__scale="1..7")
    with (run.folder / "consensus.csv").open(encoding="utf-8-sig") as file:
        found = {row["file"]: float(row["consensus"]) for row in csv.DictReader(file)}
    return np.array([found[path] for path in paths])


def peers(root: Path, folder: Path) -> Iterator[str]:
    data = read_dataset(
        root / "London/london_faces_ratings.csv", ReadOptions(images=str(root / "London/neutral_front"))
    )
    names, rater = factorise(data.ratings.rater)
    votes = np.zeros((len(data), len(names)))
    votes[data.ratings.image, rater] = data.ratings.value
    for number, (each, careless) in enumerate([(3, 0), (10, 0), (3, 0.2), (10, 0.2)]):
        errors = []
        for seed in range(_CROWDS):
            crowd, truth = sparse_crowd(votes, each, careless, np.random.default_rng([number, seed]))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                found = by_peers(crowd) | {"Ours": by_us(crowd, data.paths, Path(scratch))}
            errors.append([np.square(own - truth).mean() for own in found.values()])
        if not number:
            yield f"| Votes an image | Careless raters | {' | '.join(found)} |"
        yield f"| {each} | {careless:.0%} | {' | '.join(f'{error:.3f}' for error in np.mean(errors, 0))} |"


def main() -> None:
    tables = {table.__name__: table for table in (worth, uneven, peers, traits, denoiser)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    args = parser.parse_args()
    logging.getLogger("fbp_jax").setLevel(logging.ERROR)
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            for number, line in enumerate(tables[name](args.data.absolute(), Path(folder))):
                print(line if number else f"\n{line}\n{'| --- ' * (line.count('|') - 1)}|", flush=True)


if __name__ == "__main__":
    main()
