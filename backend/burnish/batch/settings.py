"""The settings that a batch's jobs share."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from burnish.api.generation import generate
from burnish.api.inputs import parse_kinds
from burnish.engines.registry import ENGINES, choose_engine
from burnish.validation import check_size

DIGEST_PREFIX_BYTES = 2**24  # of each weights file: all of Burnish's own, and the start of a pretrained one
# Stored manifests depend on these. A later setting must enter the fingerprint only when it is not at its default.
FINGERPRINT_KEYWORDS = ("size", "seed", "kind", "cut_out")


@dataclass(frozen=True)
class BatchSettings:
    keywords: dict[str, Any]  # all of `generate` except overwrite and progress; `engine` is its settings
    weights_digest: str

    def encode_for_fingerprint(self) -> bytes:
        """What determines the result. The device and the checkpoint's path do not."""
        engine = self.keywords["engine"]
        values = {name: self.keywords[name] for name in FINGERPRINT_KEYWORDS}
        values["engine"] = ENGINES.get_spec(engine).describe_for_fingerprint(engine)
        return json.dumps(values | {"device": None, "checkpoint": self.weights_digest}, sort_keys=True).encode()


def resolve_settings(settings: dict[str, Any]) -> BatchSettings:
    """Fill in the defaults, and normalize each value."""
    keywords = dict(generate.__kwdefaults__ or {})
    del keywords["overwrite"], keywords["progress"]
    if unknown := settings.keys() - keywords.keys():
        raise TypeError(f"generate_batch() got an unexpected keyword argument {min(unknown)!r}")
    keywords |= settings
    check_size(keywords["size"])
    keywords["kind"] = parse_kinds(keywords["kind"])
    spec, engine, checkpoint = choose_engine(keywords["engine"], keywords["checkpoint"])
    if spec.has_field("checkpoint"):
        checkpoint = engine.checkpoint
        engine = msgspec.structs.replace(engine, checkpoint=None)
    keywords["engine"] = engine
    keywords["checkpoint"] = str(Path(checkpoint).absolute()) if checkpoint else None
    return BatchSettings(keywords, compute_weights_digest(keywords))


def compute_weights_digest(keywords: dict[str, Any]) -> str:
    if not keywords["checkpoint"]:
        return ""
    # Otherwise it is a training run, which keeps its examples in subdirectories.
    is_engine_checkpoint = ENGINES.get_spec(keywords["engine"]).has_field("checkpoint")
    paths = Path(keywords["checkpoint"]).glob("**/*" if is_engine_checkpoint else "*")
    digest = hashlib.sha256()
    for path in sorted(path for path in paths if path.suffix in (".safetensors", ".pth")):
        with path.open("rb") as file:
            digest.update(f"{path.stat().st_size} ".encode() + file.read(DIGEST_PREFIX_BYTES))
    return digest.hexdigest()
