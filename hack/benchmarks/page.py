"""How long each view of `tidegate web` takes to open in Chromium, on the cluster of another benchmark."""

import time

from benchmarks import usage
from benchmarks.instruments import Figures, memory_mib
from sandbox import Sandbox
from sandbox.browser import chromium
from sandbox.install import start_web

# Each with what shows that it is there.
VIEWS = {
    "/": ".stack",
    "/nodes": ".node",
    "/queues": ".meter",
    "/jobs": "tbody tr",
    "/jobs?q=job-99&state=Queued": "tbody tr",
    "/jobs/default/mpijob/job-9999": "dl",
    "/usage": ".meter",
}
_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(box: Sandbox) -> Figures:
    for record in usage.records(*usage.WORKLOADS["jobs of 3 hours"], days=8):
        box.api.create(usage.KIND | record)
    began = time.perf_counter()
    server, address = start_web(box)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(address)
        page.wait_for_selector(VIEWS["/"], timeout=300_000)
        figures = {"start until synced, s": time.perf_counter() - began}
        for view, selector in VIEWS.items():
            page.goto("about:blank")
            time.sleep(3)  # What the last view has worked out is then too old to be used.
            began = time.perf_counter()
            page.goto(address + view)
            page.wait_for_selector(selector)
            page.evaluate(_PAINTED)
            figures[f"{view}, s"] = time.perf_counter() - began
    return figures | {"peak memory, MiB": memory_mib(server, peak=True)}
