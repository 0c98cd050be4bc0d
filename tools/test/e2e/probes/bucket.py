"""Mounts a bucket with OpenAI's Agents SDK: bucket.py TEMPLATE ENDPOINT KEY SECRET."""

import asyncio
import sys

from agents.extensions.sandbox import (
    E2BCloudBucketMountStrategy,
    E2BSandboxClient,
    E2BSandboxClientOptions,
)
from agents.sandbox import Manifest
from agents.sandbox.entries import S3Mount


async def main(template: str, endpoint: str, key: str, secret: str) -> None:
    mount = S3Mount(
        bucket="skerry",
        endpoint_url=endpoint,
        s3_provider="SeaweedFS",
        access_key_id=key,
        secret_access_key=secret,
        read_only=False,
        mount_strategy=E2BCloudBucketMountStrategy(),
    )
    manifest = Manifest(entries={"bucket": mount})
    client = E2BSandboxClient()
    session = await client.create(
        manifest=manifest.with_in_container_mount_credential_exposure_acknowledged("bucket"),
        options=E2BSandboxClientOptions(sandbox_type="e2b", template=template),
    )
    async with session:
        result = await session.exec("cat bucket/by-user && echo agent >bucket/by-agent")
        print(result.stdout.decode(), result.stderr.decode(), sep="", end="")
    await client.delete(session)


asyncio.run(main(*sys.argv[1:]))
