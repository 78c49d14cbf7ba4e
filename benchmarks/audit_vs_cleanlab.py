"""Compare `fbp audit` with cleanlab on a run that trained on fewer votes than its data has.

    fbp train --data SCUT-FBP5500_v2 --workdir run --config.data.fold=1 --config.data.votes_per_image=1
    pip install cleanlab
    python benchmarks/audit_vs_cleanlab.py run

A label is wrong if it differs from the mode of all the votes. Every method gets the same out-of-fold
predictions.
"""

import argparse

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score, roc_auc_score

import fbp_jax
from fbp_jax.analysis.audit import Audit


def top_fifth(doubt: np.ndarray) -> np.ndarray:
    return np.argsort(-doubt, kind="stable")[: len(doubt) // 5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    run = fbp_jax.load(parser.parse_args().run)
    audit, out_of_fold = Audit(run), run.arrays("out_of_fold")
    labels, probs = audit.data.labels, out_of_fold["probs"].astype(np.float64)
    truth = run.dataset.labels[out_of_fold["rows"]]
    wrong = labels != truth
    if not wrong.any():
        parser.error("No label differs from the mode. Train with --config.data.votes_per_image=1.")

    doubts = {"fbp audit": np.abs(audit.surprise)} | {
        f"cleanlab, {method}": 1 - get_label_quality_scores(labels, probs, method=method)
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    }
    print(f"{wrong.mean():.1%} of {len(labels):,} labels are wrong.\n")
    print("| Ranking | Wrong in the top fifth | AUROC | AP |\n" + "| --- " * 4 + "|")
    for name, doubt in doubts.items():
        areas = f"{roc_auc_score(wrong, doubt):.3f} | {average_precision_score(wrong, doubt):.3f}"
        print(f"| {name} | {wrong[top_fifth(doubt)].mean():.1%} | {areas} |")

    classes = len(run.scale)
    chosen = {"All labels": np.arange(len(labels)), "Wrong labels": np.flatnonzero(wrong)}
    chosen |= {f"Top fifth: {name}": top_fifth(doubt) for name, doubt in doubts.items()}
    print(f"\n| Share by given label | {' | '.join(run.scale.names)} |\n" + "| --- " * (classes + 1) + "|")
    for name, rows in chosen.items():
        shares = " | ".join(f"{n / len(rows):.1%}" for n in np.bincount(labels[rows], minlength=classes))
        print(f"| {name} | {shares} |")

    print("\n| Flags | Flagged | Precision | Recall | Suggestion is the mode |\n" + "| --- " * 5 + "|")
    for name, flagged, suggested in (
        ("fbp audit, another class suggested", audit.chances.argmax(1) != labels, audit.chances.argmax(1)),
        ("cleanlab, find_label_issues", find_label_issues(labels, probs, n_jobs=1), probs.argmax(1)),
    ):
        shares = " | ".join(f"{x.mean():.1%}" for x in (wrong[flagged], flagged[wrong], (suggested == truth)[flagged]))
        print(f"| {name} | {flagged.sum():,} | {shares} |")


if __name__ == "__main__":
    main()
