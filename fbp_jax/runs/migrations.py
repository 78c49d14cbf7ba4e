"""What runs of earlier formats lack, filled in as they are read. Their files are not changed."""

from typing import Any

from fbp_jax.settings.config import flatten

FORMAT = 3


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """`run.json`, with the config under dotted keys."""
    config = {"diffusion.identity_init": False, "diffusion.precise_norm": False} | flatten(record["config"])
    framing = record["framing"]
    if config.pop("defaults_from", None):  # Formats 1 and 2 had this key.
        without_encoder = config["diffusion.encoder"] == "none"
        config["diffusion.denoiser"] = "velocity" if without_encoder else "timed"
        config["data.cross_validate_below"] = 2000 if without_encoder else 0
        if config["data.split"] == "auto" and config["data.test_share"] != 0.2:
            config["data.split"] = "random"
        framing = {"closest": 1.3 * framing["face_size"], "cropped": config["data.frame_faces"], "pads": True} | framing
    return {"quality": {}} | record | {"config": config, "framing": framing}


def upgrade_weights(weights: dict[str, Any]) -> dict[str, Any]:
    """One model's branch of the checkpoint."""
    readout = weights["readout"]
    missing = {"use_spread": "interval" in readout, "prior_interval": None}
    prior = {"votes": None} | weights["prior"] if "head" in weights["prior"] else weights["prior"]  # if it is a ridge
    return weights | {
        "prior": prior,
        "readout": missing | {"mean_diagonal": readout["transition"].diagonal().mean()} | readout,
    }
