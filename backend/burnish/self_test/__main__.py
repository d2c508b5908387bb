"""`python -m burnish.self_test DEVICE`. The last line of standard output gives the cause of a failure."""

import sys
import traceback

from burnish.compute.devices import inference_context
from burnish.compute.parent_pipe import exit_when_closed, take_standard_input
from burnish.compute.self_test_runner import INCONCLUSIVE_EXIT_CODE
from burnish.device_status import is_device_independent
from burnish.errors import BurnishError, GpuMemoryError, summarize_error
from burnish.self_test.checks import run_checks
from burnish.self_test.kernel_comparison import MismatchError


def main(device: str) -> int:
    exit_when_closed(take_standard_input())
    try:
        with inference_context():
            run_checks(device, lambda name: print(name, flush=True))
    except Exception as error:
        traceback.print_exc()
        print(error if isinstance(error, MismatchError | BurnishError) else summarize_error(error))
        return INCONCLUSIVE_EXIT_CODE if isinstance(error, GpuMemoryError) or is_device_independent(error) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
