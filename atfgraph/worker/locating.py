"""Find the name under which Python knows a source file."""

import os
import re
from pathlib import Path

_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)


def locate(file: Path) -> tuple[Path, str]:
    """Return the folder to import it from, and its dotted name there."""
    file = Path(os.path.normpath(file.absolute()))
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    # A package needs no `__init__.py`. Then only the file's own imports show that it is in one.
    if folder == file.parent and file.is_file() and _RELATIVE_IMPORT.search(file.read_bytes()):
        folder = Path.cwd() if Path.cwd() in folder.parents else folder.parent
    return folder, ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
