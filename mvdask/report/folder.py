"""The files of a report. The page holds a copy of each figure and table, so it is the record of what was written."""

import base64
import html
import re
from collections.abc import Mapping

from mvdask.errors import StoreError
from mvdask.runtime import files, written

SIGNATURE = b'<meta name="generator" content="mvdask'
_DOWNLOAD = re.compile(rb'<a download="([^"]+)" href="data:[^",]+,([^"]*)"')


def is_report(url: str) -> bool:
    return files.exists(url) and SIGNATURE in files.read_bytes(url)


def save_report(url: str, page: bytes, figures: Mapping[str, bytes], overwrite: bool) -> None:
    """Write a page and the files of its figures, in place of an earlier report's."""
    earlier = _recorded_figures(url)
    if not overwrite:
        if files.exists(url) and not is_report(url):
            raise StoreError(f"{url} already exists and is not an mvdask report. Choose another name, or overwrite it.")
        written.check_replaceable(_figure_folder(url), figures, written.merged(earlier, written.manifest_of(figures)))
    written.replace_files(_figure_folder(url), earlier, figures)
    files.write_bytes(url, page)


def remove_report(url: str) -> None:
    """Remove the report at `url`, if there is one, and those of its figures that nobody has edited."""
    if is_report(url):
        written.replace_files(_figure_folder(url), _recorded_figures(url), {})
        files.remove(url)


def _figure_folder(url: str) -> str:
    return f"{url.rpartition('.')[0]}-figures"


def _recorded_figures(url: str) -> written.Manifest:
    links = _DOWNLOAD.findall(files.read_bytes(url)) if is_report(url) else []
    return written.manifest_of({html.unescape(name.decode()): base64.b64decode(data) for name, data in links})
