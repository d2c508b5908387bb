"""Describes the `relittrellis` renderer. Light to import: Blender uses it too."""

from burnish.catalog import ModelSpec
from burnish.plugin import RendererSpec
from burnish.scene import RelitTrellis

MODEL_SPEC = ModelSpec(
    name="relittrellis",
    title="RelitTrellis",
    repository="luh0502/NeAR",
    marker_file="pipeline.yaml",
    encoder_repository="facebook/dinov2-with-registers-large",
    encoder_marker_file="pipeline.yaml",
    license_notice="Not for commercial work, unless its page says otherwise: the authors' code grants no license.",
    min_vram_gb=5,
    fallback="the physical renderer",
    checkpoint_type="burnish.renderers.relittrellis.checkpoint:RelitTrellisCheckpoint",
    file_lister="burnish.renderers.relittrellis.download:list_files",
)

SPEC = RendererSpec(
    name="relittrellis",
    label="RelitTrellis",
    description="The paper's pretrained model. It needs an NVIDIA GPU, and is not for commercial work",
    settings_type=RelitTrellis,
    factory="burnish.renderers.relittrellis.factory:build_renderer",
    model=MODEL_SPEC,
)
