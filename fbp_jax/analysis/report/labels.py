"""The sections from the audit: the most doubtful labels, and the raters."""

import base64
import io
import logging
from pathlib import PureWindowsPath

from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.markup import Markup, element, join
from fbp_jax.analysis.report.layout import Section, note, table
from fbp_jax.core.errors import FbpError
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")

_MOST_LABELS = 20
_MOST_RATERS = 15
_THUMBNAIL = 160  # pixels


def sections(run: Run, audit: Audit, faces: bool) -> list[Section]:
    return [_doubtful(run, audit, faces), *([_raters(audit)] if audit.raters else [])]


def _doubtful(run: Run, audit: Audit, faces: bool) -> Section:
    top = audit.order[:_MOST_LABELS]
    photos: list[Markup | None] = [None] * len(top)
    if faces:
        hashes = run.arrays("hashes")["files"][run.arrays("out_of_fold")["rows"]]
        photos = [*map(_thumbnail, audit.data.paths[top].tolist(), hashes[top])]
    rows = [
        [
            join(photo, _public_name(row["file"])),
            row["label"],
            row["suggested"],
            f"{row['probability']:.0%}",
            f"{row['doubt']:.1%}",
            row["votes"],
            f"{row['mean_rating']:.2f}",
            f"{row['predicted_score']:.2f}",
        ]
        for photo, row in zip(photos, audit.rows(), strict=False)
    ]
    about_photos = "This page shows faces: mind whom you share it with." if any(photos) else ""
    if faces and None in photos:
        missing = f"{photos.count(None)} of these {len(top)} photos are gone, unreadable or changed since training."
        log.warning(missing)
        about_photos += f" {missing}"
    headings = ["File", "Label", "Suggested", "Probability", "Doubt", "Votes", "Mean rating", "Predicted"]
    return Section(
        "Doubtful labels",
        note(
            f"{audit.verdict} Doubt is the chance that a much larger panel would choose another class, given "
            f"the votes and a prediction made without them. {audit.predictor}"
        ),
        element("p", about_photos, class_="caution") if about_photos else None,
        table(headings, rows),
    )


def _public_name(file: str) -> str:
    """A path that leads out of the data's folder tells of the machine it was on, so only its end is shown."""
    path = PureWindowsPath(file)  # It knows both slashes.
    return path.name if path.anchor or file.startswith(("~", "..")) else file


def _thumbnail(path: str, hash_in_training: str) -> Markup | None:
    from fbp_jax.data.images.photos import open_photo
    from fbp_jax.data.prepare import file_hash

    try:
        photo = open_photo(path)
    except FbpError:
        return None
    if file_hash(path) != hash_in_training:
        return None
    photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
    photo.info.clear()  # A JPEG file's comment would be copied.
    encoded = io.BytesIO()
    photo.save(encoded, "JPEG", quality=82)
    return element("img", src=f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", alt="")


def _raters(audit: Audit) -> Section:
    rows = [
        [
            row["rater"],
            f"{row['votes']:,}",
            join(
                f"{row['bias']:+.2f} ",
                None if row["bias_margin"] is None else element("small", f"± {row['bias_margin']:.2f}"),
            ),
            f"{row['agreement']:.0%}",
            None if row["correlation"] is None else f"{row['correlation']:.2f}",
        ]
        for row in audit.raters[:_MOST_RATERS]
    ]
    text = (
        "Each vote is set against the other raters' mean for its image, or against the out-of-fold score if "
        "nobody else rated it. Bias is the mean difference, and agreement is the share of votes in the class "
        "nearest to that mean."
    )
    if len(audit.raters) > _MOST_RATERS:
        text += f" These are the {_MOST_RATERS} most biased of {len(audit.raters):,}; fbp audit lists all."
    return Section("Raters", note(text), table(["Rater", "Votes", "Bias", "Agreement", "Correlation"], rows))
