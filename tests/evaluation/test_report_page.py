"""The HTML report in headless Chromium, at the widths of a phone and of a desktop."""

import html
import json
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")

# Loads the report in a frame, and writes measurements of it to <pre> as JSON.
PROBE_TEMPLATE = """<iframe style="width: {width}px; height: 800px; border: 0" srcdoc="{page}" onload="
    const page = this.contentDocument;
    const root = page.documentElement;
    document.querySelector('pre').textContent = JSON.stringify({{
        horizontal_overflow: root.scrollWidth - root.clientWidth,
        verdict_top: page.querySelector('.verdict').getBoundingClientRect().top,
        image_widths: [...page.images].map(image => image.naturalWidth),
        injected_element_count: page.querySelectorAll('script, b').length,
        request_count: this.contentWindow.performance.getEntriesByType('resource').length,
        text: page.body.textContent,
    }})"></iframe><pre></pre>"""
CHROMIUM_OPTIONS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def measure_page(report, width, directory):
    """Render the report `width` pixels wide, and return the measurements of `PROBE_TEMPLATE`."""
    probe_path = directory / "probe.html"
    probe_path.write_text(PROBE_TEMPLATE.format(width=width, page=html.escape(report.to_html())))
    profile_option = f"--user-data-dir={directory / 'profile'}"
    command = ["chromium", *CHROMIUM_OPTIONS, profile_option, "--dump-dom", probe_path.as_uri()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=90)
    return json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", process.stdout, re.DOTALL)[1]))


@pytest.mark.parametrize(
    ("fixture_name", "width", "example_image_count"),
    [("table_report", 360, 0), ("table_report", 1280, 0), ("image_report", 360, 12)],
)
def test_page_fits_viewport_and_is_self_contained(
    request, tmp_path, markup_name, fixture_name, width, example_image_count
):
    measurements = measure_page(request.getfixturevalue(fixture_name), width, tmp_path)
    assert measurements["horizontal_overflow"] == 0
    assert measurements["verdict_top"] < 200
    assert measurements["request_count"] == 0
    assert measurements["injected_element_count"] == 0
    assert all(measurements["image_widths"])
    assert measurements["image_widths"].count(8) == example_image_count
    assert (markup_name in measurements["text"]) == (fixture_name == "table_report")
