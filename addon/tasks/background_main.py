"""The script that background_blender.py runs in the child process. It imports the add-on without enabling it."""

import importlib
import pickle
import sys
from pathlib import Path
from types import ModuleType

import bpy


def main(directory: Path) -> None:
    import_roots, module_name, function_name, arguments = pickle.loads((directory / "call").read_bytes())
    sys.path += import_roots
    from burnish.errors import BurnishError

    package = sys.modules["burnish_addon"] = ModuleType("burnish_addon")
    package.__path__ = [str(Path(__file__).parents[1])]
    bpy.ops.wm.read_factory_settings(use_empty=True)
    try:
        result = getattr(importlib.import_module(module_name, package.__name__), function_name)(*arguments)
    except BurnishError as error:
        result = error
    temporary_path = directory / "answer.tmp"
    temporary_path.write_bytes(pickle.dumps(result))
    temporary_path.replace(directory / "answer")


if __name__ == "__main__":
    main(Path(sys.argv[-1]))
