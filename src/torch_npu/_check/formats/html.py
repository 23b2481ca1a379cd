"""The report as one page that needs no other file."""

from pathlib import Path

from torch_npu._check.formats import layout, memory
from torch_npu._check.outcome import Outcome

OPENING = r"<!doctype html>.*<title>torch-npu check: "


def as_html(outcome: Outcome) -> str:
    import jinja2  # only this format needs it

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(outcome=outcome, layout=layout, dry=memory)
