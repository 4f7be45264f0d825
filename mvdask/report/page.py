"""Put the sections on one self-contained page, and write each figure and table beside it."""

import base64
import os

import jinja2
import matplotlib.style

from mvdask.cohort.tables import write_table
from mvdask.errors import InputError
from mvdask.evaluation import Evaluation
from mvdask.evaluation.findings import findings, target_name
from mvdask.evaluation.scan.result import Scan
from mvdask.report import tables
from mvdask.report.blocks import Picture, Table, unfolded
from mvdask.report.canvas import to_narrow_svg
from mvdask.report.cards import cards
from mvdask.report.cautions import cautions
from mvdask.report.contents import Contents
from mvdask.report.folder import save_report
from mvdask.report.methods import methods
from mvdask.report.scan_page import scan_contents
from mvdask.report.sections import sections
from mvdask.runtime import files, written


def write_report(result: Evaluation | Scan, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
    """Write the report of an evaluation or a scan, as one page that needs nothing else.

    Its figures are also written as SVG, and all its numbers as CSV, to a folder beside it: report-figures for
    report.html.

    Parameters
    ----------
    result
        What `evaluate`, `validate`, `scan`, `load_evaluation` or `load_scan` returned.
    path
        An .html file, or a folder for report.html.
    overwrite
        Replace an edited figure, or a file that is not an earlier report.

    Returns
    -------
    str
        Where the page is.

    Examples
    --------
    >>> report.write_report(result, "report.html")
    """
    if not isinstance(result, Evaluation | Scan):
        raise InputError(f"A report needs an evaluation or a scan, not a {type(result).__name__}.")
    url = files.locate(path)
    url = url if url.lower().endswith((".html", ".htm")) else f"{url}/report.html"
    with matplotlib.style.context("default"):  # whatever the user's own style, the page stays legible
        contents = scan_contents(result) if isinstance(result, Scan) else _contents(result)
        for_phones = _for_phones(contents)
    blocks = [*unfolded(block for section in contents.sections for block in section.blocks), contents.settings]
    figures = written.drafted(lambda folder: _write(blocks, folder))
    downloads = {block.name: _downloads(block.name, figures) for block in blocks}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mvdask.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(**vars(contents), downloads=downloads, for_phones=for_phones)
    save_report(url, page.encode(), figures, overwrite)
    return url


def _contents(result: Evaluation) -> Contents:
    return Contents(
        title=f"{'Validating a model of' if result.is_validation else 'Predicting'} {target_name(result)}",
        version=result.record["versions"]["mvdask"],
        cards=cards(result),
        findings=findings(result),
        sections=sections(result),
        cautions=cautions(result),
        methods=methods(result),
        settings=tables.settings(result),
    )


def _for_phones(contents: Contents) -> dict[str, str]:
    """The narrow form of each chart that has one, as a data URL. Folded ones scroll instead, to save the time."""
    pictures = [block for section in contents.sections for block in section.blocks if isinstance(block, Picture)]
    narrow = {picture.name: to_narrow_svg(picture.ax) for picture in pictures}
    return {name: _data_url("image/svg+xml", svg) for name, svg in narrow.items() if svg}


def _write(blocks: list[Picture | Table], folder: str) -> None:
    for block in blocks:
        write_table(block.numbers, f"{folder}/{block.name}.csv")
        if isinstance(block, Picture):
            files.write_bytes(f"{folder}/{block.name}.svg", block.svg)


def _downloads(name: str, figures: dict[str, bytes]) -> dict[str, str]:
    """A block's files as data URLs, by extension."""
    kinds = {"svg": "image/svg+xml", "csv": "text/csv"}
    return {end: _data_url(kind, figures[f"{name}.{end}"]) for end, kind in kinds.items() if f"{name}.{end}" in figures}


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
