"""Write a simulation to a directory of tables, and reopen it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from churnviz.data.demo.settings import BUSINESSES, Mechanisms
from churnviz.data.demo.simulation import Simulation, simulate
from churnviz.errors import InputError
from churnviz.files import compute_file_hash, copy_permissions

_SETTINGS_TEMPLATE = 'name = "{}"\nsimulated = true\n\n[churn]\nrule = "closure"\ndays = 30\n'
_DIGESTS_KEY = b"churnviz demo"
"""Parquet metadata key for the digests of the text files in the same directory."""
_PARAMETERS_KEY = b"churnviz demo recipe"


def write_demo(
    output_directory: str | Path,
    kind: str = "bank",
    clients: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Simulation:
    """Write the tables of `simulate(kind, clients, seed, **settings)`, without ground truth.

    An earlier demo in `output_directory` is replaced. Any other content raises InputError.
    """
    output_directory = Path(output_directory)
    previous_files = _list_demo_files(output_directory)
    simulation = simulate(kind, clients, seed, **settings)
    staging = output_directory / ".churnviz-demo"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        (staging / "churnviz.toml").write_text(_SETTINGS_TEMPLATE.format(BUSINESSES[kind].name))
        if campaign := simulation.past_campaign:
            campaign.members.to_csv(staging / campaign.file_name, index=False)
        parameters = {"kind": kind, "clients": clients, "seed": seed, **settings}
        _write_tables(simulation, staging, json.dumps(parameters, default=asdict))
        for file in previous_files:
            if (staging / file.name).exists():
                copy_permissions(file, staging / file.name)
            file.unlink()
        for file in sorted(staging.iterdir()):
            file.rename(output_directory / file.name)
    finally:
        shutil.rmtree(staging)
    return simulation


def reopen_demo(directory: Path) -> Simulation:
    """Recreate the simulation that wrote `directory` from its stored parameters."""
    file = directory / "shocks.parquet"
    serialized = _read_digests(file) and pq.read_schema(file).metadata.get(_PARAMETERS_KEY)
    if not serialized:
        raise InputError(f"{directory} does not hold data from `churnviz demo`.")
    parameters = json.loads(serialized)
    strengths = parameters.pop("mechanisms", None)
    return simulate(**parameters, mechanisms=Mechanisms(**strengths or {}))


def _write_tables(simulation: Simulation, directory: Path, parameters: str) -> None:
    """Write each chunk as it is generated, so that the events are never all in memory."""
    digests = " ".join(map(compute_file_hash, sorted(directory.iterdir())))
    metadata = {_DIGESTS_KEY: digests, _PARAMETERS_KEY: parameters}
    writers: dict[str, pq.ParquetWriter] = {}
    try:
        for name, chunk in simulation.iter_tables():
            if name not in writers:
                schema = chunk.schema.with_metadata(metadata)
                writers[name] = pq.ParquetWriter(directory / f"{name}.parquet", schema)
            writers[name].write_table(chunk)
    finally:
        for writer in writers.values():
            writer.close()


def _list_demo_files(directory: Path) -> list[Path]:
    """List the files in `directory`. Raise InputError unless all are unmodified demo output."""
    if directory.is_file():
        raise InputError(f"{directory} is a file. Specify a new or empty directory.")
    files = sorted(file for file in directory.glob("*") if not file.name.startswith("."))
    stored_digests = {file: _read_digests(file) for file in files}
    digests = b" ".join(stored_digests.values()).decode().split()
    for file in files:
        if not (stored_digests[file] or (file.is_file() and compute_file_hash(file) in digests)):
            raise InputError(
                f"{directory} contains {file.name}, which is not unmodified demo output. "
                "Specify a new or empty directory."
            )
    return files


def _read_digests(file: Path) -> bytes:
    try:
        return (pq.read_schema(file).metadata or {}).get(_DIGESTS_KEY, b"")
    except pa.ArrowException, OSError:
        return b""
