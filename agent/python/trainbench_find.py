"""Prints the file that `python -m NAME` runs in DIRECTORY. It runs none of the user's code."""

import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("trainbench needs Python 3.9 or later")

from trainbench._launch.packages import locate

# The client tells a missing module from an interpreter that does not work by this status.
NOT_FOUND = 3


def main(directory: str, name: str) -> int:
    sys.path.insert(0, directory)
    module = locate(name)
    if module is None:
        print(f"finds no module {name} in {directory} or among its packages")
        return NOT_FOUND
    if module.folders:
        module = locate(name + ".__main__")
    if module is None or module.file is None or not module.file.endswith(".py"):
        print(f"finds neither source code nor a __main__.py for {name}")
        return NOT_FOUND
    print(module.file)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
