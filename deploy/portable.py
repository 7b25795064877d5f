"""Packs a build into the portable archive. `./tasks portable` calls it in the CPU environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ["TRAINBENCH_BUILD"])
ENVIRONMENT = Path(os.environ["CONDA_PREFIX"])
MOST_BYTES = 48 << 20
# Their code is compiled into the programs, or shipped as source, and so is in no library.
BUILT_IN = {"cli11", "inja", "libboost-headers", "libhwy", "nlohmann_json", "plotly"}

Package = dict[str, Any]


def binaries(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def libraries_of(program: Path) -> dict[str, Path]:
    """Those of the environment, by the name under which they are loaded. The rest is glibc."""
    search = os.environ | {"LD_LIBRARY_PATH": str(ENVIRONMENT / "lib")}
    listed = subprocess.check_output(["ldd", program], env=search, text=True)
    found = re.findall(r"(\S+) => (.*) \(0x", listed)
    return {name: Path(path).resolve() for name, path in found if path.startswith(str(ENVIRONMENT))}


def forget_environment(binary: Path, libraries: dict[str, Path]) -> None:
    """Conda writes its prefix into libraries, which look for settings, plug-ins and even each other
    there. On another machine that path could be anybody's."""
    old = os.fsencode(ENVIRONMENT)
    names = {path: os.fsencode(name) for name, path in libraries.items()}

    def shorten(text: re.Match[bytes]) -> bytes:
        library = names.get(Path(os.fsdecode(text[0])).resolve())
        return (library or text[0].replace(old, b"/nonexistent"[: len(old)])).ljust(
            len(text[0]), b"\0"
        )

    binary.write_bytes(re.sub(re.escape(old) + rb"[^\0]*", shorten, binary.read_bytes()))


def packages_of(libraries: set[Path]) -> list[Package]:
    files = {str(path.relative_to(ENVIRONMENT.resolve())) for path in libraries}
    packages = [json.loads(path.read_text()) for path in ENVIRONMENT.glob("conda-meta/*.json")]
    used = [it for it in packages if it["name"] in BUILT_IN or files.intersection(it["files"])]
    return sorted(used, key=lambda package: package["name"])


def write_notices(folder: Path, packages: list[Package]) -> None:
    lines = ["These libraries are conda-forge's builds. A folder beside this file holds each one's"]
    lines += ["licence text, if it has one. Their source is at the addresses given.", ""]
    for package in packages:
        info = Path(package["extracted_package_dir"], "info")
        if not info.is_dir():
            sys.exit(
                f"the package cache no longer has the licence of {package['name']}; delete "
                f"{ENVIRONMENT}, so that it is installed again"
            )
        own = folder / package["name"]
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", own)
        for name in package["files"]:
            if name.startswith("share/licenses/"):
                own.mkdir(parents=True, exist_ok=True)
                shutil.copy(ENVIRONMENT / name, own)
        home = json.loads((info / "about.json").read_text()).get("home", "")
        lines.append(f"{package['name']} {package['version']}: {package['license']}, {home}")
    (folder / "NOTICE").write_text("\n".join(lines) + "\n")


def assemble(top: Path) -> None:
    for component in ("service", "kit"):
        install = ["cmake", "--install", str(BUILD), "--prefix", str(top), "--component", component]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    shutil.copy(ROOT / "README.md", top)
    shutil.copy(ROOT / "CHANGELOG.md", top)
    shutil.copytree(ROOT / "docs", top / "docs")

    libraries: dict[str, Path] = {}
    for program in [*top.glob("bin/*"), top / "tests/lower_workload"]:
        libraries |= libraries_of(program)
    folder = top / "libexec/trainbench/lib"
    folder.mkdir(parents=True)
    for name, path in libraries.items():
        shutil.copy(path, folder / name)
    for binary in binaries(top):
        subprocess.run([os.environ["STRIP"], "--strip-unneeded", binary], check=True)
        forget_environment(binary, libraries)
    write_notices(top / "share/licenses", packages_of(set(libraries.values())))


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = (entry.mode | 0o444) & 0o755
    return entry


def main() -> None:
    version = subprocess.check_output([BUILD / "bin/trainbench", "--version"], text=True).strip()
    name = f"trainbench-{version}-linux-64"
    archive = ROOT / "build" / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        top, draft = Path(scratch, name), Path(scratch, archive.name)
        assemble(top)
        with tarfile.open(draft, "w:xz") as packed:
            packed.add(top, name, filter=without_owner)
        size = draft.stat().st_size
        if size >= MOST_BYTES:
            sys.exit(f"the archive has {size >> 20} MiB, and must stay under {MOST_BYTES >> 20}")
        draft.replace(archive)
    print(f"Wrote {archive} ({size / (1 << 20):.1f} MiB).", file=sys.stderr)


if __name__ == "__main__":
    main()
