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


def mutable_fields(manifest: Manifest) -> dict[str, list[str]]:
    """Each kind's fields, and under a source's name those of its commands."""
    fields = {kind.name: [each.name for each in kind.watched] for kind in manifest.kinds}
    for topic in manifest.commands:
        fields.setdefault(topic.source, []).extend(topic.fields)
    return fields


def mismatch(mute: Mute, pipeline: Pipeline) -> str | None:
    """Why it matches nothing that the model knows or the gateway has heard."""
    manifest = pipeline.model.manifest
    if mute.source is None:
        return misfit(mute, manifest)
    names = [root + mute.source for root in ("", *ROOTS)]
    heard = [pipeline.site.sources[name] for name in names if name in pipeline.site.sources]
    kinds = [kind for kind in manifest.kinds if any(name in kind.baselines for name in names)]
    kinds += [each.detector.kind for each in heard if each.detector]
    commands = tuple(each for each in manifest.commands if each.source in names)
    if not (kinds or heard or commands):
        return f"a mute names the source {excerpt(mute.source)}, which the gateway has not heard of"
    return misfit(mute, replace(manifest, kinds=tuple(kinds), commands=commands))
