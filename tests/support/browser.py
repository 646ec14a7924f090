"""A real Chromium on local files, and what a reader would notice in it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

DESKTOP, PHONE = 1280, 390
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

_LAYOUT_FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const cell of document.querySelectorAll("td")) {
    const text = cell.innerText.trim(), box = cell.getBoundingClientRect();
    if (cell.checkVisibility() && text.length > 40 && box.width < 110)
      faults.push(`${Math.round(box.width)} px are left for: ${text.slice(0, 40)}`);
    if (cell.textContent.trim() && !cell.checkVisibility()) faults.push(`a hidden cell: ${cell.textContent}`);
  }
  for (const whole of document.querySelectorAll("td, .ve-plot img"))
    if (whole.getBoundingClientRect().right > width && !whole.closest('.markdown'))
      faults.push(`cut off: ${whole.alt || whole.textContent}`);
  for (const image of document.images) if (!image.naturalWidth) faults.push(`a broken picture: ${image.alt}`);
  return faults;
}"""

# The least WCAG contrast of any text against the backgrounds beneath it.
_LEAST_CONTRAST = """() => {
  const parse = colour => { const [r, g, b, a = 1] = colour.match(/[\\d.]+/g).map(Number); return [r, g, b, a]; };
  const over = ([r, g, b, a], under) => [r, g, b].map((value, i) => value * a + under[i] * (1 - a));
  const paper = e => e ? over(parse(getComputedStyle(e).backgroundColor), paper(e.parentElement)) : [255, 255, 255];
  const opacity = e => e ? getComputedStyle(e).opacity * opacity(e.parentElement) : 1;
  const linear = v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  let least = [21, ""];
  for (const e of document.querySelectorAll("main *")) {
    if (!e.checkVisibility() || ![...e.childNodes].some(n => n.nodeType === 3 && n.data.trim())) continue;
    const under = paper(e), ink = over([...parse(getComputedStyle(e).color).slice(0, 3), opacity(e)], under);
    const ratio = Math.max(light(ink), light(under)) / Math.min(light(ink), light(under));
    if (ratio < least[0]) least = [ratio, e.outerHTML.slice(0, 200)];
  }
  return least;
}"""


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:  # .ci/run installs it
        pytest.skip("Chromium is not on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
        yield browser


@contextmanager
def opened(browser, path, width=DESKTOP, theme="light"):
    """Fails if the page asks for anything but a local file, or makes the browser complain."""
    complaints = []
    with browser.new_context(viewport={"width": width, "height": 800}, color_scheme=theme, offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or complaints.append(sent.url))
        page.goto(path.as_uri())
        yield page
    assert not complaints


def layout_faults(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    return page.evaluate(_LAYOUT_FAULTS)


def least_contrast(page):
    """The ratio, and the element that has it."""
    return page.evaluate(_LEAST_CONTRAST)
