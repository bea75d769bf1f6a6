"""The wheel is built from a git URL, and installed. It borrows the tests' own dependencies."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from reflexq.testing import ScriptedEndpoint
from tests.support import ROOT, flags, read_rows, write_rows

pytestmark = pytest.mark.slow

FOLDERS = ["reflexq", "workers", "memory", "pipelines"]
LESSON = "Prices are in cents."


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def coder(request):
    if request.model == "reflector":
        return f"Reflection: I returned dollars.\nLesson: {LESSON}"
    return f"def price(dollars):\n    return dollars * {100 if LESSON in request.text else 1}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    files = ["pyproject.toml", "README.md", "LICENSE", ".gitignore"]
    run("cp", "-RP", *FOLDERS, *files, source, cwd=ROOT)
    isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--message", "The working tree"]):
        run(*git, *command, cwd=source, env=isolated)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    url = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", source / "dist", url)
    [built] = source.glob("dist/*.whl")
    return built


@pytest.fixture
def installed(wheel, tmp_path):
    """The `bin` of a new environment, in a path with a space and Chinese characters."""
    folder = tmp_path / "我的 环境"
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-I", "-m", "pip", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--ignore-installed", wheel)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def test_the_wheel_holds_every_source_file_and_template_and_the_licence(wheel):
    wanted = {
        str(
            Path("reflexq", os.path.relpath(folder, ROOT).removeprefix("reflexq").lstrip("/"), file)
        )
        for top in FOLDERS
        for folder, _, files in os.walk(ROOT / top)
        for file in files
        if "__pycache__" not in folder and not file.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_wheel_runs_a_batch_that_learns_beside_a_users_own_packages(
    installed, redis_on_path, tmp_path, monkeypatch
):
    project = tmp_path / "我的 项目"
    for name in FOLDERS[1:]:
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise SystemExit('This is the user\\'s.')")
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(project))
    monkeypatch.setenv("REFLEXQ_HOME", str(project / "状态 home"))
    monkeypatch.delenv("REFLEXQ_PLUGINS")
    origin = run(installed / "python", "-c", "import reflexq.workers as it; print(it.__file__)")
    assert Path(origin).is_relative_to(installed.parent)

    assert "Next: reflexq run" in run(installed / "reflexq", "init")
    with (project / "reflexq.toml").open("a") as config:
        config.write("withhold = false\n")
    check = {"type": "python", "tests": "assert price(2) == 200"}
    prompts = [f"Write price(dollars) for the {shop} shop." for shop in ("book", "toy")]
    write_rows(project / "任务.jsonl", [{"prompt": prompt, "check": check} for prompt in prompts])
    with ScriptedEndpoint(coder) as endpoint:
        options = flags(endpoint, memory="retrieved", concurrency=1, config="reflexq.toml")
        run(installed / "reflexq", "run", "任务.jsonl", "--out=结果.jsonl", *options)
    results = read_rows(project / "结果.jsonl")
    assert [result["status"] for result in results] == ["passed", "passed"]
    assert sorted(len(result["trials"]) for result in results) == [1, 2]
