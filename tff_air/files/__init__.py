"""The one reader for tables, arrays and recordings; downloads; atomic writes. No TensorFlow."""

from tff_air.files.arrays import read_arrays, read_idx, write_arrays
from tff_air.files.atomic import atomic_path, write_json
from tff_air.files.contents import FilePath, read_bytes
from tff_air.files.downloads import cache_dir, download, has_checksum
from tff_air.files.numeric_arrays import read_array
from tff_air.files.recordings import read_recording
from tff_air.files.tables import Table, read_table

__all__ = [
    "FilePath",
    "Table",
    "atomic_path",
    "cache_dir",
    "download",
    "has_checksum",
    "read_array",
    "read_arrays",
    "read_bytes",
    "read_idx",
    "read_recording",
    "read_table",
    "write_arrays",
    "write_json",
]
