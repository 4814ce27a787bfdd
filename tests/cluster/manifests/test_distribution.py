"""Tidegate installed outside the checkout: by the Dockerfile's steps, without Docker, and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tidegate import install

ROOT = Path(__file__).parents[3]


def run(*argv, cwd, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-4000:]}\n{done.stderr[-8000:]}"
    return done.stdout


def install_as_the_dockerfile_does(workdir, venv):
    build_stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")[1]
    in_context = (ROOT / ".dockerignore").read_text().split()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for instruction, _, arguments in (line.partition(" ") for line in build_stage.splitlines()):
        if instruction == "COPY":
            *sources, target = arguments.split()
            for source in sources:
                assert f"!{source}" in in_context
                if (ROOT / source).is_dir():
                    shutil.copytree(
                        ROOT / source, workdir / target, ignore=shutil.ignore_patterns("__pycache__")
                    )
                else:
                    shutil.copy(ROOT / source, workdir / target)
        elif instruction == "RUN":
            # Compiling every dependency would double the time that this takes.
            run("sh", "-c", arguments, cwd=workdir, VENV=str(venv), PATH=path, PIP_COMPILE="0", PYTHONPATH="")


def install_from_git(repository, venv):
    """From a commit of the work tree as it stands, over the image's install, whose dependencies stay."""
    run("git", "init", "--bare", repository, cwd=ROOT)
    git = [
        "git",
        f"--git-dir={repository}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    ]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=ROOT)
    run(venv / "bin/pip", "uninstall", "--yes", "tidegate", cwd=venv)
    run(venv / "bin/pip", "install", f"git+{repository.as_uri()}", cwd=venv, PYTHONPATH="")


def check(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    assert files(site / "admission/runtimes/horovod/podfiles") == files(
        ROOT / "admission/runtimes/horovod/podfiles"
    )
    printed = run(venv / "bin/kubectl-tidegate", "manifests", "--monitoring", cwd=venv, PYTHONPATH="")
    assert printed == install.to_yaml(install.objects(monitoring=True))
    script = [sys.executable, Path(__file__).with_name("admit_one_job.py"), venv / "bin/tidegate"]
    run(sys.executable, "-m", "sandbox.private_network", *script, cwd=venv, PYTHONPATH=str(ROOT / "hack"))


def plot(venv):
    options = ["--nodes=8", "--gpus-per-node=8", f"--plot={venv / 'out.png'}"]
    argv = [venv / "bin/tidegate", "simulate", ROOT / "examples/trace.csv", *options]
    return subprocess.run(argv, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)


def files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if "__pycache__" not in path.parts}


@pytest.mark.slow
def test_the_wheel_and_the_git_url_each_admit_a_job_and_only_the_image_cannot_plot(tmp_path):
    if subprocess.run(["unshare", "-Urnm", "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("needs unprivileged user namespaces, since the Deployments listen on every interface")
    venv, workdir = tmp_path / "venv", tmp_path / "src"
    workdir.mkdir()
    install_as_the_dockerfile_does(workdir, venv)
    shutil.rmtree(workdir)
    check(venv)
    assert "needs matplotlib" in plot(venv).stderr
    install_from_git(tmp_path / "tidegate.git", venv)
    check(venv)
    assert plot(venv).returncode == 0
    assert (venv / "out.png").read_bytes().startswith(b"\x89PNG")
    shutil.rmtree(venv)  # pytest would keep three of these, at 300 MB each
