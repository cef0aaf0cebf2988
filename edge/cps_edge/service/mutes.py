"""Whether a mute covers anything at this site."""

from msgspec.structs import replace

from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError, excerpt
from cps_edge.input.plan import ROOTS
from cps_edge.model.manifest import Manifest
from cps_edge.pipeline import Pipeline


def misfit(mute: Mute, manifest: Manifest) -> str | None:
    """Why the model has no such field or label."""
    try:
        mute.check_against(manifest)
    except UserError as error:
        return str(error)
    return None


def mismatch(mute: Mute, pipeline: Pipeline) -> str | None:
    """Why it matches nothing that the model knows or the gateway has heard."""
    manifest = pipeline.model.manifest
    if mute.source is None:
        return misfit(mute, manifest)
    names = [root + mute.source for root in ("", *ROOTS)]
    heard = [pipeline.site.sources[name] for name in names if name in pipeline.site.sources]
    kinds = [kind for kind in manifest.kinds if any(name in kind.baselines for name in names)]
    kinds += [each.detector.kind for each in heard if each.detector]
    if not (kinds or heard):
        return f"a mute names the source {excerpt(mute.source)}, which the gateway has not heard of"
    return misfit(mute, replace(manifest, kinds=tuple(kinds)))
