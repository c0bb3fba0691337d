"""Whether an edit can reach the scored place, and whether it meets vectors of the kind that it was fitted on."""

from collections.abc import Sequence

import numpy as np

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.tasks.request import Request


def reaching(window: Window, site: Site, backbone: Backbone) -> np.ndarray:
    """True at the positions [n] where an edit at `site` can change one of the window's scored outputs."""
    final, deciding = site.is_final(backbone.depth), window.deciding
    if window.pooled_at is not None:
        return (window.pooled_from if final and not site.is_head else np.ones_like(deciding)) & deciding.any()
    if final:
        positions = deciding
    else:
        before_a_score = np.cumsum(deciding[::-1])[::-1] > 0
        positions = before_a_score if backbone.causal else np.full(len(deciding), before_a_score[0])
    if window.edits_masks is None:
        return positions
    if window.edits_masks:
        return positions & deciding
    # A scored piece is in sight while another is masked, and can reach that one through a later block.
    return positions & (deciding.sum() - deciding > 0) & (not final)


def share_reached(windows: Sequence[Window], site: Site, backbone: Backbone, patched: bool = False) -> float:
    """The share of the windows' sentences in which an edit at `site` can change a score.

    Where all words are `patched`, so are the special tokens.
    """
    edited = ((x, x.counterparts[0].patched[0] if patched else x.edit) for x in windows)
    reached = {window.sentence for window, edit in edited if (edit & reaching(window, site, backbone)).any()}
    return len(reached) / len({window.sentence for window in windows})


def out_of_reach(windows: Sequence[Window], site: Site, backbone: Backbone, edit_at: str, place: str) -> AmnesicError:
    """The error for a site from which no edit reaches a score. `place` names one of the sentences."""
    edits_masks, from_embeddings = windows[0].edits_masks, share_reached(windows, Site(0, stack=site.stack), backbone)
    remedy = "Edit words that come before it"
    if not any(window.edit.any() for window in windows) and not backbone.causal:
        remedy = "It names no word there. Name some"
    elif edits_masks and not site.is_final(backbone.depth):
        remedy = "An eraser from masked words edits only masks. For the words around them, use --data.masked false"
    elif edits_masks is False and not from_embeddings:
        remedy = "An eraser from unmasked words spares masks. Use --data.masked true"
    elif site.layer != 0 and (from_embeddings or edits_masks):
        remedy = f"No block follows to carry it there. Use a layer from 0 to {backbone.depth - 1}"
    return AmnesicError(
        f"{place}: an edit at {edit_at} cannot reach the scored place from {site.in_words}, here or in any other "
        f"sentence. {remedy}, or use --data.edit_at scored."
    )


def unlike_fitted(one: Pass, request: Request) -> np.ndarray:
    """True at the positions [n] of a pass that have no label of their own, or differ from fitted ones in masking."""
    own_label = one.window.own_label
    assert own_label is not None
    masked = np.zeros_like(own_label)
    masked[one.read] = one.mask_id is not None
    return ~own_label | (masked != request.masked) | request.labels_items
