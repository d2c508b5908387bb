"""Whether main memory will hold a texturing job."""

from burnish.compute import memory
from burnish.compute.devices import choose_device
from burnish.errors import InputError
from burnish.job import MIN_SIZE, Request
from burnish.reference.sizing import clamp_side_length, read_dimensions
from burnish.validation import check_request

# What a job adds to a warm backend. Measured, and rounded down: a job that might fit is tried.
JOB_BYTES = 240_000_000
TRIANGLE_BYTES = 700
TEXEL_BYTES = 28
TEXEL_BYTES_WITH_GPU = 8
REFERENCE_PIXEL_BYTES = 40


def check_memory_budget(request: Request) -> None:
    """Reject a job that is malformed, exceeds the limits, or is too large for the free memory."""
    check_request(request)
    is_cuda = choose_device(request.device).type == "cuda"
    texel_bytes = TEXEL_BYTES_WITH_GPU if is_cuda else TEXEL_BYTES
    triangle_count = sum(len(mesh.triangles) for mesh in request.meshes)
    free_bytes = memory.get_free_memory()
    dimensions = [] if is_cuda else [read_dimensions(reference) for reference in request.references]

    def estimate_reference_bytes(size: int) -> int:
        """What the references hold until the job ends. JOB_BYTES includes one of them."""
        side_length = clamp_side_length(size)
        pixel_counts = [width * height * min(1, side_length / max(width, height)) ** 2 for width, height in dimensions]
        return int(REFERENCE_PIXEL_BYTES * sum(sorted(pixel_counts)[:-1]))

    def estimate_job_bytes(size: int) -> int:
        peak_bytes = max(JOB_BYTES, TRIANGLE_BYTES * triangle_count, texel_bytes * size**2)  # they do not overlap
        return peak_bytes + estimate_reference_bytes(size)

    if estimate_job_bytes(request.size) <= free_bytes:
        return
    reference_bytes = estimate_reference_bytes(request.size)
    advice = "use fewer or smaller references, or " if reference_bytes > memory.NEGLIGIBLE_BYTES else ""
    sizes = (MIN_SIZE << shift for shift in range(request.size.bit_length()))
    if max_size := max((size for size in sizes if estimate_job_bytes(size) <= free_bytes), default=0):
        advice += f"lower the size to {max_size}, or "
    elif free_bytes - reference_bytes >= JOB_BYTES:
        max_triangle_count = round((free_bytes - reference_bytes) // TRIANGLE_BYTES - 5000, -4)  # rounded down
        advice += f"lower the triangle count to {max_triangle_count:,}, or "
    shortfall = memory.describe_shortfall(estimate_job_bytes(request.size), free_bytes)
    raise InputError(f"This job {shortfall}; {advice}close other programs.")
