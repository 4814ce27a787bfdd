"""hack/demo's scenes, on the tests' control plane."""

import re

from sandbox import demo


def test_the_demo_shows_a_gang_waiting_and_a_job_that_grows_shrinks_and_grows(box, tidegate, capsys):
    demo.play(box)
    shown = capsys.readouterr().out
    assert re.findall(r"^resnet: (\w+)", shown, re.M)[:2] == ["Queued", "Admitted"]
    sizes = re.findall(r"^elastic: Admitted. running with (\d+) worker", shown, re.M)
    assert sizes[:5] == ["1", "3", "1", "6", "1"]
    assert {"sweep", "pair", "notebook", "torchrun"} <= set(re.findall(r"^(\w+): Admitted", shown, re.M))
