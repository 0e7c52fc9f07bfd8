"""Writes the Python names, commands and flags that a checkout's user documentation shows.

    OLD_CHECKOUT/.venv/bin/python tests/compatibility/write_documented_names.py \
        tests/compatibility/version_1

A name is documented if the code of a page or notebook contains it, and a parameter if the code of
the same page does. Every flag that `--help` lists is documented.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import tff_air as air

CHECKOUT = Path(air.__file__).parents[1]


def read_page_code():
    """Yields the code blocks and inline code of each page and notebook, as one string."""
    code_pattern = re.compile(r"```.*?```|`[^`\n]+`|^ {4}[^\n]+", re.S | re.M)
    for path in CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"):
        yield "\n".join(code_pattern.findall(path.read_text("utf-8")))
    for path in CHECKOUT.glob("colab/*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        sources = [("".join(cell["source"]), cell["cell_type"] == "code") for cell in cells]
        yield "\n".join(
            source if is_code else "\n".join(code_pattern.findall(source))
            for source, is_code in sources
        )


def list_exports(path):
    """Yields the dotted name of each export of a package, and of the modules that it exports."""
    module = pkgutil.resolve_name(path)
    for name in getattr(module, "__all__", ()):
        yield f"{path}.{name}"
        if inspect.ismodule(value := getattr(module, name)) and value.__name__.startswith(path):
            yield from list_exports(f"{path}.{name}")


def list_parameters(path):
    """Returns the parameters of a function or class, and none for a field or a constant."""
    parent_path, _, name = path.rpartition(".")
    parent = pkgutil.resolve_name(parent_path)
    if name in getattr(parent, "__dataclass_fields__", ()):
        return []
    try:
        return list(inspect.signature(getattr(parent, name)).parameters)
    except (TypeError, ValueError):
        return []


def list_attributes(value):
    """Returns the public attributes that a class of this library defines."""
    if not inspect.isclass(value):
        return set()
    bases = [base for base in value.__mro__ if base.__module__.startswith("tff_air")]
    names = {name for base in bases for name in vars(base)}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    return {name for name in names if not name.startswith("_")}


def is_resolvable(path):
    try:
        pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return False
    return True


def find_documented_names():
    """Returns the documented parameters of each documented dotted name."""
    packages = sorted(set(dir(air)) - {"__version__", "computations"})
    exports = [path for package in packages for path in list_exports(f"tff_air.{package}")]
    documented, pages = {}, list(read_page_code())
    # An instance is often used on a page that never names its class.
    accessed_attributes = set(re.findall(r"\.(\w+)", "\n".join(pages)))
    for code in pages:
        words = set(re.findall(r"\w+", code))
        paths = {path for path in exports if path.rpartition(".")[2] in words}
        for dotted in re.findall(rf"\b(?:{'|'.join(packages)})(?:\.\w+)+", code):
            if is_resolvable(f"tff_air.{dotted}"):
                paths.add(f"tff_air.{dotted}")
        for path in exports:
            for attribute in list_attributes(pkgutil.resolve_name(path)) if path in paths else ():
                if attribute in accessed_attributes or re.search(rf"(`|def ){attribute}\b", code):
                    paths.add(f"{path}.{attribute}")
        for path in paths:
            parameters = list_parameters(path)
            shown = {name for name in parameters if re.search(rf"\b{name}=|`{name}`", code)}
            documented.setdefault(path, set()).update(shown)
    return documented


def find_documented_flags():
    """Returns each command's flags. An enumeration is listed as `flag=value` for each value."""
    executable = Path(sys.executable).with_name("tff-air")
    commands = importlib.import_module("tff_air.computations.dispatch").find_commands()
    documented = {}
    for command in commands:
        text = subprocess.check_output([executable, command, "--help"], text=True)
        documented[command] = flags = set()
        for name, description in re.findall(
            r"^  --(?:\[no\])?(\w+).*\n((?: {6}.*\n)*)", text, re.M
        ):
            choices = re.match(r"([\w-]+(?: \| [\w-]+)+):", " ".join(description.split()))
            flags.add(name)
            flags.update(
                f"{name}={value}" for value in (choices[1].split(" | ") if choices else ())
            )
    return documented


def write_listing(path, listing):
    lines = (" ".join([name, *sorted(members)]) for name, members in sorted(listing.items()))
    path.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    write_listing(Path(sys.argv[1], "python_names.txt"), find_documented_names())
    write_listing(Path(sys.argv[1], "flags.txt"), find_documented_flags())
