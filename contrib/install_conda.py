"""Installs conda-forge packages on a machine that has no conda client.

install_conda.py PREFIX PACKAGE...
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
