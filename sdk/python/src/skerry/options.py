"""Turns Skerry's options into those of the official create."""

from collections.abc import Iterable, Mapping

import e2b


def metadata_with(
    metadata: Mapping[str, str] | None, regions: Iterable[str] | None, **options: str | int | None
) -> dict[str, str]:
    """Each option that is given becomes the key skerry.NAME."""
    merged = dict(metadata or {})
    if regions is not None:
        merged["skerry.regions"] = ",".join(_listed(regions))
    for name, value in options.items():
        if value is not None:
            merged[f"skerry.{name}"] = str(value)
    return merged


def network_with(
    network: e2b.SandboxNetworkOpts | None, egress: bool | Iterable[str] | None
) -> e2b.SandboxNetworkOpts | None:
    if egress is None or egress is True:
        return network
    if network and "allow_out" in network:
        raise e2b.InvalidArgumentException('give egress or network["allow_out"], not both')
    if egress is False:
        return network
    return {**(network or {}), "allow_out": _listed(egress)}


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
