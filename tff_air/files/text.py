"""Decodes a text file."""

import json

from tff_air.files import contents
from tff_air.files.contents import FilePath


def read_text(
    path: FilePath,
    *,
    encoding: str | None = None,
    expected: str = "plain text",
    save_as: str = "text",
) -> str:
    """Reads a file, gzipped or not, and ends its lines with `\\n`.

    Args:
      path: The file.
      encoding: A Python codec name, such as `cp1252`. By default UTF-8, or the Unicode encoding
        that a byte-order mark declares. The bytes of a file do not identify a code page.
      expected: What the file should be, for the error if it is not text.
      save_as: The format that this error asks for.
    """
    data = contents.read_bytes(path)
    binary_message = f"{path} is not {expected}. Save it as {save_as}, in UTF-8."
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except LookupError:
        raise ValueError(
            f"`encoding` must name a text encoding, such as cp1252, found {encoding!r}."
        ) from None
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise ValueError(binary_message) from error
        line_number = len(error.object[: error.end].splitlines())
        raise ValueError(
            f"{path}, line {line_number}: the byte {error.object[error.start]:#04x} is not valid "
            f"{encoding or 'UTF-8'}. Save the file in UTF-8, or set `encoding` to its code page, "
            "such as cp1252 (Western Windows), cp1251, gbk or shift_jis."
        ) from error
    if "\0" in text:
        raise ValueError(binary_message)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
