"""`torch-npu placeholder`."""

import base64
import hashlib
import re
import zipfile

import click

from torch_npu._runtime.settings import cache_folder

SUMMARY = "An empty placeholder: torch-npu-anywhere provides the module"
_VERSION = r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?"
_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@click.command()
@click.argument("version")
def placeholder(version: str) -> None:
    """Write an empty wheel named torch-npu, and print its path.

    Once it is installed, packages that require that VERSION of torch-npu do not bring Huawei's,
    which would overwrite this one: pip install "$(torch-npu placeholder 2.13.0)"
    """
    if not re.fullmatch(_VERSION, version):
        raise click.UsageError(f"{version!r} is not a version such as 2.13.0 or 2.7.1.post2")
    name = f"torch_npu-{version}"
    metadata = f"Metadata-Version: 2.1\nName: torch-npu\nVersion: {version}\nSummary: {SUMMARY}\n"
    files = {f"{name}.dist-info/METADATA": metadata, f"{name}.dist-info/WHEEL": _WHEEL}
    record = f"{name}.dist-info/RECORD"
    files[record] = "".join(_record_row(*file) for file in files.items()) + f"{record},,\n"
    wheel = cache_folder() / f"{name}-py3-none-any.whl"
    try:
        wheel.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
    except OSError as error:
        raise click.ClickException(f"{wheel} cannot be written: {error.strerror}") from None
    click.echo(wheel)


def _record_row(path: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(text)}\n"
