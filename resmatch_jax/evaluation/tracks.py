"""MicroFM's two evaluation tracks: lateral slices with a reference, and axial sections without one."""

import numpy as np
from jaxtyping import Float

from resmatch_jax.evaluation.lpips import Lpips
from resmatch_jax.evaluation.metrics import psnr, ssim
from resmatch_jax.evaluation.protocol import CROP_SIZE, split_into_crops
from resmatch_jax.evaluation.quality import NiqeModel, niqe, piqe, vif

_MAX_PLANE_COUNT = 24


def score_lateral_track(
    truth: Float[np.ndarray, "n y x"], prediction: Float[np.ndarray, "n y x"], lpips: Lpips | None = None
) -> dict[str, float]:
    """Score lateral slices against a reference, relative to the intensity range of the entire `truth`.

    Args:
        truth: the reference slices.
        prediction: the restored slices, in the same units.
        lpips: if given, LPIPS is included.

    Returns:
        PSNR in dB, SSIM, VIF and LPIPS by name. Undefined scores are omitted.
    """
    if not np.ptp(truth):
        return {}
    # Concatenated planes have one range, so an empty plane cannot dominate a mean of ratios.
    stride = -(-len(truth) // _MAX_PLANE_COUNT)
    p, g = (np.hstack(list(planes[::stride] - truth.min())) * (255 / np.ptp(truth)) for planes in (prediction, truth))
    scores = {"psnr": psnr(prediction, truth), "ssim": ssim(p, g), "vif": vif(p, g)}
    if lpips and min(g.shape) >= CROP_SIZE // 2:
        crop_size = CROP_SIZE if min(g.shape) >= CROP_SIZE else CROP_SIZE // 2
        scores[f"lpips ({lpips.label})"] = float(
            lpips(*(split_into_crops(np.clip(x / 255, 0, 1), crop_size) for x in (g, p))).mean()
        )
    return _drop_undefined_scores(scores)


def score_axial_track(sections: Float[np.ndarray, "n z x"], model: NiqeModel | None = None) -> dict[str, float]:
    """Score axial sections without a reference, after mapping their 0.1% and 99.9% quantiles to 0 and 255.

    Args:
        sections: the sections, in any intensity units.
        model: if given, NIQE is included.

    Returns:
        The mean PIQE and NIQE by name. Undefined scores are omitted.
    """
    low, high = np.quantile(sections, [0.001, 0.999])
    planes = np.clip((sections[:: -(-len(sections) // _MAX_PLANE_COUNT)] - low) * (255 / (high - low or 1)), 0, 255)
    scores = {"piqe": float(np.mean([piqe(plane) for plane in planes]))}
    if model is not None:
        values = [value for plane in planes if np.isfinite(value := niqe(plane, model))]
        scores |= {"niqe": float(np.mean(values))} if values else {}
    return _drop_undefined_scores(scores)


def _drop_undefined_scores(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if np.isfinite(value)}
