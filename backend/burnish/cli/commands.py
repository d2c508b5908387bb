"""What each command does with its options."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from burnish.api.generation import GenerateResult, generate
from burnish.api.relighting import relight
from burnish.batch.api import generate_batch
from burnish.catalog import DownloadRequest
from burnish.cli.engine_options import parse_engine_settings
from burnish.cli.terminal import print_lines, show_progress
from burnish.errors import BurnishError, Cancelled, InputError
from burnish.job import ignore_progress
from burnish.model_registry import get_model_spec

if TYPE_CHECKING:
    from burnish.batch.report import Outcome

HDRI_OPTIONS = ("size", "azimuth", "elevation", "rotation", "strength", "turntable")
TEXTURING_OPTIONS = ("size", "seed", "device", "kind", "cut_out", "checkpoint", "overwrite")
TRAINING_OPTIONS = (
    "assets",
    "materials",
    "hdris",
    "renders",
    "pictures",
    "epochs",
    "seed",
    "from_scratch",
    "without_context",
)
MAX_LISTED_FILE_COUNT = 6


def run_generate(options: argparse.Namespace) -> None:
    keywords = _get_texturing_keywords(options)
    with show_progress() as progress:
        result = generate(options.mesh, options.images, options.output, progress=progress, **keywords)
    _print_result(result)


def run_batch(options: argparse.Namespace) -> None:
    keywords = _get_texturing_keywords(options) | _get_given_options(options, ["cluster", "cpus"])
    if "cpus" in keywords and "cluster" not in keywords:
        raise InputError("--cpus goes with --cluster.")

    def print_outcome(outcome: "Outcome") -> None:
        if outcome.status == "textured":
            print_lines([f"Textured {outcome.mesh} from {', '.join(outcome.pictures)}"])
        elif outcome.status == "failed":
            print_lines([f"Failed {outcome.mesh}: {outcome.cause}"])

    with show_progress() as progress:
        report = generate_batch(
            options.directory, options.output, progress=progress, on_asset=print_outcome, **keywords
        )
    counts = Counter(outcome.status for outcome in report.assets)
    total = f"{counts['textured']} textured, {counts['skipped']} already done, {counts['failed']} failed."
    print_lines([*report.notes, *(f"Wrote {path}" for path in report.files), total])
    if counts["failed"]:
        raise BurnishError(f"{counts['failed']} of {len(report.assets)} failed; {report.files[0]} gives each cause.")


def run_relight(options: argparse.Namespace) -> None:
    hdri_options = _get_given_options(options, HDRI_OPTIONS)
    if hdri_options and options.views:
        name = next(iter(hdri_options))
        raise InputError(f"--{name} goes with --hdri; each view in {options.views} has its own settings.")
    with show_progress() as progress:
        result = relight(
            options.asset,
            options.hdri,
            options.output,
            views=options.views,
            image=options.image,
            passes=options.passes,
            format=options.format,
            ply=options.ply,
            device=options.device,
            renderer=options.renderer,
            checkpoint=options.checkpoint,
            seed=options.seed,
            overwrite=options.overwrite,
            progress=progress,
            **hdri_options,
        )
    lines = [f"Wrote {path}" for path in result.files]
    if len(lines) > MAX_LISTED_FILE_COUNT:
        lines = [f"Wrote {len(result.files)} files to {options.output}"]
    print_lines([*result.notes, *lines])


def run_demo(options: argparse.Namespace) -> None:
    with show_progress() as progress:
        from burnish.demo import run

        result = run.run_demo(options.output, progress, options.overwrite)
    _print_result(result)


def run_train(options: argparse.Namespace) -> None:
    from burnish.training.run import Settings, train_networks

    settings = Settings(**{name: getattr(options, name) for name in TRAINING_OPTIONS})
    print_lines(train_networks(settings, options.output, options.minutes, on_cpu=options.device == "cpu"))


def run_download(options: argparse.Namespace) -> None:
    from burnish.pretrained.download import download_model

    model = get_model_spec(options.name)
    estimate = download_model(model, DownloadRequest(model.name, False, options.encoder_only), ignore_progress)
    print_lines(estimate.lines)
    if estimate.missing and not options.yes:
        print("Download it? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Cancelled("Nothing was downloaded; answer y, or pass --yes.")
    with show_progress() as progress:
        result = download_model(model, DownloadRequest(model.name, True, options.encoder_only), progress)
    print_lines(result.lines)


def run_doctor(options: argparse.Namespace) -> None:
    from burnish.cli.doctor import generate_report
    from burnish.compute.device_selection import get_device_status
    from burnish.compute.self_test_runner import clear_self_test_results

    if options.self_test:
        clear_self_test_results()
    with show_progress() as progress:
        status = get_device_status(options.device, progress)
    for line in generate_report(options.checkpoint, status, is_tested=options.device == "auto"):
        print_lines([line])


def run_serve(options: argparse.Namespace) -> None:
    from burnish.server.server import run_server

    run_server(device=options.device)


def _get_given_options(options: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _get_texturing_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `generate` and `generate_batch` share."""
    return _get_given_options(options, TEXTURING_OPTIONS) | {"engine": parse_engine_settings(options)}


def _print_result(result: GenerateResult) -> None:
    lines = [f"{reference.name}: {reference.summary} (--kind {reference.kind})" for reference in result.references]
    print_lines([*lines, *result.notes, *(f"Wrote {path}" for path in result.files)])
