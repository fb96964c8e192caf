"""Draws the README's picture. `.ci/web PATH_OF_ALLOT screenshot` runs this."""

import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from cluster import Server, busy_day, launch

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    server = Server(Path(folder))
    try:
        busy_day(server)
        page = launch(playwright).new_page(viewport={"width": 1280, "height": 720})
        page.goto(server.url)
        page.get_by_text("gave way to").first.wait_for()
        page.screenshot(path=sys.argv[1], full_page=True)
        Image.open(sys.argv[1]).convert("RGB").quantize(dither=Image.Dither.NONE).save(sys.argv[1])
    finally:
        server.stop()
