"""Prints what this interpreter has, as part of an agent's hello. It imports no framework, and as
little else as it can, because the agent's start waits for it."""

import os
import sys

# Each engine has a module, and the distributions that may provide it.
FRAMEWORKS = {
    "pytorch": ("torch", ("torch",)),
    "tensorflow": ("tensorflow", ("tensorflow", "tensorflow_cpu", "tf_nightly")),
    "jax": ("jax", ("jax",)),
}


def listed(folder: str) -> "list[str]":
    try:
        return os.listdir(folder)
    except OSError:
        return []


def version_of(module: str, distributions: "tuple[str, ...]") -> str:
    """Returns the empty string if the module cannot be found."""
    for finder in sys.meta_path:
        spec = finder.find_spec(module, None) if hasattr(finder, "find_spec") else None
        if spec is None or spec.origin is None:  # A bare folder of that name is no framework.
            continue
        for entry in listed(os.path.dirname(os.path.dirname(spec.origin))):
            stem, suffix = os.path.splitext(entry)
            name, *rest = stem.split("-")
            if suffix in (".dist-info", ".egg-info") and name in distributions and rest:
                return rest[0].replace('"', "").replace("\\", "")
        return "unknown"
    return ""


def has_tpu() -> bool:
    chips = [name for name in listed("/dev") if name.startswith("accel") and name[5:].isdigit()]
    chips += [name for name in listed("/dev/vfio") if name.isdigit()]
    return bool(chips and version_of("libtpu", ("libtpu",)))


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("trainbench needs Python 3.9 or later")
    found = {"python": sys.version.split()[0]}
    found.update((engine, version_of(*names)) for engine, names in FRAMEWORKS.items())
    versions = ", ".join(f'"{name}": "{version}"' for name, version in found.items() if version)
    devices = '["tpu"]' if found["jax"] and has_tpu() else "[]"
    print(f'{{"frameworks": {{{versions}}}, "worker": {{"devices": {devices}}}}}')


if __name__ == "__main__":
    main()
