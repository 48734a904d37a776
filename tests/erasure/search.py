"""A search for an id in every file of a directory, independent of the product's own."""

import bz2
import gzip
import io
import lzma
import re
import sqlite3
import tarfile
import zipfile
from compression import zstd
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq

DECOMPRESSORS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}


def find_traces(directory, *texts):
    """Return the relative path of each file whose bytes or decoded content contain a text."""
    encodings = ("utf-8", "utf-16-le", "utf-16-be")
    pattern = re.compile(b"|".join(re.escape(text.encode(e)) for text in texts for e in encodings))
    return [
        path.relative_to(directory).as_posix()
        for path in sorted(filter(lambda path: path.is_file(), directory.rglob("*")))
        if any(
            map(
                pattern.search,
                [bytes(path.relative_to(directory)), *iter_contents(path.read_bytes())],
            )
        )
    ]


def iter_contents(content):
    """Yield `content`, and recursively all that it encodes. Workbooks are zip archives."""
    if not content.startswith(b"PAR1"):
        yield content
    else:
        file = pq.ParquetFile(io.BytesIO(content))
        yield content[-file.metadata.serialized_size - 8 :]  # Statistics and other metadata.
        if "string" not in str(file.schema_arrow.types):
            return  # Bit-packed numbers spell short ids by chance.
        yield content
        for chunk in (chunk for column in file.read().columns for chunk in column.chunks):
            values = chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk
            if "string" in str(values.type):
                yield str(values.to_pylist()).encode()
    if content.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(content[:18] + b"\1\1" + content[20:])  # Not in WAL mode.
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            for [table] in database.execute(query).fetchall():
                for value in (v for row in database.execute(f"SELECT * FROM {table}") for v in row):
                    yield from iter_contents(value if type(value) is bytes else str(value).encode())
    elif content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from iter_contents(archive.read(name))
    elif content[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from iter_contents(archive.extractfile(member).read())
    for magic, module in DECOMPRESSORS.items():
        if content.startswith(magic) and len(content) > 16:
            yield from iter_contents(module.decompress(content))
