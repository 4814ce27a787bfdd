import pytest

from sandbox import browser as browsers
from sandbox.install import start_web


@pytest.fixture(scope="module")
def browser():
    if not browsers.program():
        pytest.skip("needs chromium on PATH, or in CHROMIUM")
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture
def serve(box):
    started = []

    def start(kubeconfig=None):
        started.append(start_web(box, kubeconfig))
        return started[-1]

    yield start
    for process, _ in started:
        process.stop()
        assert "Traceback" not in process.logs()


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, or breaks the content security policy."""
    problems, page = [], browser.new_page()
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
    yield page
    page.context.close()
    assert not problems
