"""`tidegate web` in a real browser."""

import csv
import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from sandbox import wait_for
from sandbox.builders import foreign_pod, mpijob
from sandbox.lively import Lively
from tests.support.steps import add_queue, elastic, wait_training

pytestmark = pytest.mark.slow
expect.set_options(timeout=45_000)
MARKUP = "<img src=x onerror=alert(1)>=1+1"
VIEWS = ("/", "/nodes", "/queues", "/jobs", "/usage", "/jobs/language/mpijob/llm-70b")


def test_every_view_of_a_busy_cluster(box, tidegate, serve, page):
    Lively(box).set_up()
    _, address = serve()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    main = page.locator("main")

    page.goto(address)
    expect(main).to_contain_text("256 GPUs on 32 nodes")
    for words in (
        "notebooks/pod/jupyter-0",
        "Cordoned",
        "Not ready",
        "Fragmented",
        "Held for",
        "llm-ablation",
    ):
        expect(main).to_contain_text(words)

    page.get_by_role("link", name="Nodes", exact=True).press("Enter")
    expect(page.locator(".rack")).to_have_count(4)
    expect(page.locator(".node[data-mark=U]")).to_have_text("gpu-d6")
    page.locator(".node[tabindex='0']").focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".details h2")).to_have_text("gpu-a3")
    expect(page.locator(".node:focus")).to_have_text("gpu-a3")
    page.goto(f"{address}/nodes?colour=job&find=llm-70b")
    expect(page.locator(".node:not(.dim)")).to_have_count(10)

    page.goto(f"{address}/queues?queue=language")
    expect(main).to_contain_text("80 GPUs used · 144 guaranteed")
    expect(page.locator("td.why")).to_have_count(2)

    page.goto(f"{address}/jobs?state=Queued")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.keyboard.press("/")
    page.keyboard.type("video")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.reload()
    page.get_by_role("link", name="video-encoder").click()
    expect(main).to_contain_text("8 workers, each with 8 nvidia.com/gpu")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("video")

    page.goto(f"{address}/usage")
    expect(main).to_contain_text("pretraining")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV by job").click()
    assert "language/llm-70b" in {
        row["name"] for row in csv.DictReader(download.value.path().read_text().splitlines())
    }

    page.set_viewport_size({"width": 360, "height": 700})
    for view in VIEWS:
        page.goto(address + view)
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.locator("#theme").click()
    assert page.evaluate(background) == light
    assert all(url.startswith(address) for url in asked)


def test_it_follows_the_cluster_from_empty_to_unreachable_and_text_stays_text(box, tidegate, serve, page):
    process, address = serve()
    main, banner = page.locator("main"), page.locator("#banner")
    page.goto(address)
    expect(main).to_contain_text("This cluster has no GPU nodes")
    box.add_nodes(3)
    add_queue(box)
    job = box.submit(elastic("grows", 1, 3))
    expect(main).to_contain_text("100% in use")

    wait_training(job, 3)
    page.goto(f"{address}/jobs/default/mpijob/grows")
    box.submit(mpijob("rigid", 2))
    expect(page.locator(".chart svg")).to_have_attribute("aria-label", re.compile("24 from .* 8 from [^;]*$"))
    event = {"involvedObject": job.events()[0]["involvedObject"], "reason": "Odd", "message": MARKUP}
    box.api.create({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "odd"}, **event})
    expect(main).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    page.goto(f"{address}/queues?queue={MARKUP}")
    expect(main).to_contain_text("Who waits in <img")

    box.control_plane.api_server.freeze()
    expect(banner).to_contain_text("the cluster as it was")
    box.control_plane.api_server.thaw()
    expect(page.locator("#state")).to_have_text("Live")
    process.stop()
    expect(banner).to_contain_text("no answer from `tidegate web`")
    expect(main).to_contain_text("research")


def test_a_user_is_shown_only_what_they_may_see_and_only_while_they_may(box, tidegate, cli_as, serve, page):
    box.add_nodes(1)
    box.add_namespace("secret")
    add_queue(box)
    box.api.create(foreign_pod("classified", 1, "node-0", "secret"))
    box.submit(mpijob("classified", 1, namespace="secret"))
    box.submit(mpijob("mine", 1))
    ada = cli_as("ada", "view")
    wait_for(lambda: not box.kubectl("get", "mpijobs", kubeconfig=ada.kubeconfig, check=False).returncode)
    _, address = serve(ada.kubeconfig)

    page.goto(f"{address}/jobs")
    expect(page.locator("main")).to_contain_text("place 2 in line")
    for view in (
        "overview",
        "nodes",
        "queues",
        "jobs",
        "usage",
        "jobs/secret/mpijob/x",
        "jobs/default/mpijob/mine",
    ):
        assert "classified" not in page.request.get(f"{address}/api/{view}").text(), view
    assert page.request.get(f"{address}/usage.csv").status == 503
    box.api.delete("rolebindings", "ada")
    expect(page.locator("main")).to_contain_text("You may not list jobs")
    expect(page.locator("main")).not_to_contain_text("mine")


def test_it_only_reads_answers_only_its_own_host_and_says_when_no_cluster_answers(box, serve, page, tmp_path):
    nowhere = tmp_path / "kubeconfig"
    nowhere.write_text(
        box.kubeconfig.read_text().replace(box.api.url, f"https://127.0.0.1:{box.workspace.free_port()}")
    )
    _, address = serve(nowhere)

    def status(path, **request):
        try:
            return urllib.request.urlopen(urllib.request.Request(address + path, **request)).status
        except urllib.error.HTTPError as error:
            return error.code

    port = address.rpartition(":")[2]
    hosts = {
        f"localhost:{port}": 200,
        f"example.com:{port}": 403,
        f"127.0.0.1.example.com:{port}": 403,
        "": 403,
    }
    assert {host: status("/api/jobs", headers={"Host": host}) for host in hosts} == hosts
    assert status("/api/jobs", method="POST") == 405 and status("/static/../server.py") == 404
    assert status("/usage.csv?since=soon") == status("/usage.csv?by=colour") == 400
    page.goto(address)
    expect(page.locator("#banner")).to_contain_text("No answer from the API server")
