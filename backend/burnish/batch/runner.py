"""Runs a batch. This process is the only one that writes to the output directory."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from burnish.batch.contact_sheet import get_page_name, get_page_names, render_pages
from burnish.batch.manifest import Manifest
from burnish.batch.messages import AssetRequest, AssetResponse, WorkerPool, decode_entry, encode_entry, make_request
from burnish.batch.output_names import assign_output_names
from burnish.batch.reference_selection import select_references
from burnish.batch.report import (
    CSV_FILENAME,
    JSON_FILENAME,
    Outcome,
    Report,
    Status,
    describe_outdated_results,
    describe_unused_files,
    encode_report,
)
from burnish.batch.scan import scan_directory
from burnish.batch.settings import BatchSettings
from burnish.errors import InputError
from burnish.io.atomic_write import remove_partial_files
from burnish.job import Progress
from burnish.provenance import compute_file_id

UNRECORDED_VERSION = "0.1.0 or earlier"


def run_batch(
    input_directory: Path,
    output_directory: Path,
    settings: BatchSettings,
    workers: contextlib.AbstractContextManager[WorkerPool],
    overwrite: bool,
    progress: Progress,
    on_asset: Callable[[Outcome], None],
) -> Report:
    progress("Reading the directory", 0)
    contents = scan_directory(input_directory, output_directory)
    mesh_images, unused_files = select_references(contents)
    output_names = assign_output_names(mesh_images)
    manifest = Manifest(output_directory, contents.files, overwrite)
    page_names = get_page_names(len(mesh_images))
    for name in CSV_FILENAME, JSON_FILENAME, *page_names:
        manifest.check_writable(name)
    outcomes: dict[str, Outcome] = {}
    thumbnails: dict[str, bytes] = {}

    def report_progress(stage: str, fraction: float = 0) -> None:
        progress(f"{len(outcomes)}/{len(mesh_images)} {stage}", (len(outcomes) + fraction) / len(mesh_images))

    def compute_asset_ids(mesh: str) -> list[str]:
        return [compute_file_id(contents.directory / mesh, (output_directory / output_names[mesh]).parent)]

    def record_outcome(mesh: str, status: Status, response: AssetResponse) -> None:
        thumbnails[mesh] = response.tile
        outcomes[mesh] = Outcome(
            mesh=mesh,
            status=status,
            cause=response.cause,
            output="" if response.cause else output_names[mesh],
            pictures=mesh_images[mesh],
            seen=response.seen,
            notes=response.notes,
            seconds=response.seconds,
            version="" if response.cause else response.version or UNRECORDED_VERSION,
        )
        on_asset(outcomes[mesh])
        report_progress("")

    def iterate_pending_requests() -> Iterator[AssetRequest]:
        for mesh, images in mesh_images.items():
            try:
                request = make_request(contents, mesh, images, settings)
                if not (stored_response := decode_entry(request, manifest.read_entry(output_names[mesh]))):
                    manifest.check_writable(output_names[mesh], compute_asset_ids(mesh))
            except InputError as error:
                message = str(error).removeprefix(os.path.join(contents.directory, ""))
                record_outcome(mesh, "failed", AssetResponse(message))
                continue
            if stored_response:
                record_outcome(mesh, "skipped", stored_response)
            else:
                yield request

    with (
        workers as process_requests,
        manifest.acquire_lock(),
        contextlib.closing(process_requests(iterate_pending_requests(), report_progress)) as responses,
    ):
        for directory in {(output_directory / output_name).parent for output_name in output_names.values()}:
            remove_partial_files(directory)
        for request, response in responses:
            try:
                if not response.cause:
                    asset_ids = compute_asset_ids(request.mesh_name)
                    entry = encode_entry(request, response)
                    manifest.write_file(output_names[request.mesh_name], response.glb, entry, asset_ids)
            except InputError as error:
                response = AssetResponse(str(error))
            record_outcome(request.mesh_name, "failed" if response.cause else "textured", response)

        report_progress("Drawing the contact sheet")
        assets = [outcomes[mesh] for mesh in mesh_images]
        unused_images = sorted(unused_files.keys() & contents.images)
        notes = contents.notes + describe_unused_files(unused_files) + describe_outdated_results(assets)
        report = Report(assets, unused_images, notes, unused_files=unused_files)
        files = itertools.chain(encode_report(report).items(), render_pages(report.assets, thumbnails))
        report.files = [manifest.write_file(name, content) for name, content in files]
        stale_page_number = len(page_names) + 1  # left by an earlier, larger batch
        while manifest.remove_file(get_page_name(stale_page_number)):
            stale_page_number += 1
    return report
