"""Gives a network what its columns mean and its metadata, from the run's files and from the user."""

from pathlib import Path

from msgspec.structs import replace

from ..adapters import environments, errors, files, ir
from ..options import Options, metadata
from .settling import SettledNetwork


def _run_files(checkpoint: Path | None, options: Options) -> environments.RunFiles | None:
    return None if options.no_config else environments.find(checkpoint, options.config)


def note_files(checkpoint: Path | None, options: Options, read: files.Files) -> None:
    """They count among the export's sources from the start, so that a batch can tell whether they changed."""
    if run := _run_files(checkpoint, options):
        for path in filter(None, (run.env, run.descriptors)):
            read.add(path, "environment")
    if options.metadata_file:
        read.add(options.metadata_file, "metadata")


def added(settled: SettledNetwork, checkpoint: Path | None, options: Options) -> SettledNetwork:
    """The model is right without the run's files. So if those do not fit it, they are only left out."""
    own = (metadata.read(options.metadata_file) if options.metadata_file else {}) | dict(options.metadata)
    network, warnings = settled.network, list(settled.warnings)
    if run := _run_files(checkpoint, options):
        try:
            network = _described(network, run, options, metadata.joint_names(own))
        except errors.RefusedError as error:
            warnings.append(
                f"the columns are not named, and nothing of the robot is recorded, because {error}"
            )
    stated = {key: metadata.as_text(value) for key, value in network.metadata.items()}
    if overruled := [key for key in own if stated.get(key) not in (None, metadata.as_text(own[key]))]:
        warnings.append(f"your metadata overrules what the run's files state as {errors.listing(overruled)}")
    return replace(settled, network=replace(network, metadata={**network.metadata, **own}), warnings=warnings)


def _described(
    network: ir.Network, run: environments.RunFiles, options: Options, joints: list[str] | None
) -> ir.Network:
    from ..adapters.environments import columns

    own_names = {new: old for old, new in options.rename.items()}
    try:
        return columns.described(network, run, own_names, joints)
    except errors.RefusedError as error:
        if not joints:
            raise
        columns.described(network, run, own_names, None)  # raises if the files are at fault by themselves
        raise errors.RefusedError(
            f"the {len(joints)} joint_names in your metadata do not fit the run: "
            f"{str(error).partition('. ')[0]}. List all the robot's joints, as the simulator spells and "
            f"orders them."
        ) from error
