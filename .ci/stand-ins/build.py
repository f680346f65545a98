"""Runs a command with stand-ins for the official images, made from this machine's files.

    build.py COMMAND [ARG...]

Each takes the variables, arguments and ports that deploy/compose.yaml gives the official one, and is
named in KAFKA_IMAGE, REDIS_IMAGE or SERVING_IMAGE. Tags are digests, so an unchanged image is made once.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from slatewise.sandbox.kafka_jars import java, kafka_jars
from slatewise.sandbox.process import program

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SITE = Path(sysconfig.get_path("purelib"))
PYTHON = Path(sys.executable).resolve()
UNUSED = {"include", "site-packages", "dist-packages", "jmods", "legal", "man"}

Files = dict[str, Path]
"""A path in the image, and the file that goes there."""

_IMPORTED = """
import sys
sys.modules["keras"] = None
import slatewise.cli, slatewise_models.server
slatewise.cli.build()
print(*(getattr(module, "__file__", None) or "" for module in list(sys.modules.values())), sep="\\n")
"""


def tree(source: Path, target: Path | str | None = None) -> Files:
    target = Path(target or source)
    if source.is_file():
        return {str(target): source}
    files = {}
    for directory, children, names in os.walk(source, followlinks=True):
        children[:] = set(children) - UNUSED
        paths = (Path(directory, name) for name in names)
        files |= {str(target / path.relative_to(source)): path for path in paths if path.is_file()}
    return files


def with_libraries(files: Files) -> Files:
    """Add the system's shared libraries that these files load."""
    held = {path.resolve() for path in files.values()}
    programs = [path for path in held if ".so" in path.suffixes or os.access(path, os.X_OK)]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    needed = {Path(os.path.normpath(name)) for name in re.findall(r"(/\S+) \(0x", listing)}
    return files | {str(path): path for path in needed if path.resolve() not in held}


def kafka() -> str:
    home = Path(java()).resolve().parents[1]
    files = tree(home) | tree(kafka_jars(), "/opt/kafka/libs")
    files |= {"/bin/bash": Path(program("bash")), "/start": HERE / "kafka"}
    return image(
        "kafka", with_libraries(files), f"ENV PATH={home}/bin:/bin", 'CMD ["bash", "/start"]', "EXPOSE 9092"
    )


def redis() -> str:
    files = with_libraries({"/bin/redis-server": Path(program("redis-server"))})
    # The official build has protected mode off.
    command = ["redis-server", "--protected-mode", "no"]
    return image("redis", files, f"ENTRYPOINT {json.dumps(command)}", "WORKDIR /data", "EXPOSE 6379")


def serving() -> str:
    """TensorFlow is large and seldom changes, so the project's source is a layer of its own."""
    imported = map(Path, output(sys.executable, "-c", _IMPORTED).splitlines())
    packages = {path.relative_to(SITE).parts[0] for path in imported if path.is_relative_to(SITE)}
    library = Path(sysconfig.get_path("stdlib"))
    files = {name: path for name, path in tree(library).items() if not path.is_relative_to(library / "test")}
    files |= tree(PYTHON)
    for name in packages | {f"{name}.libs" for name in packages}:
        files |= tree(SITE / name, f"/opt/site/{name}")
    base = image("tensorflow", with_libraries(files))

    source = tree(ROOT / "workers", "/opt/source") | tree(ROOT / "model_export", "/opt/source")
    source = {name: path for name, path in source.items() if path.suffix == ".py"}
    return image(
        "serving",
        source | {"/start.py": HERE / "serving.py"},
        "ENV PYTHONPATH=/opt/source:/opt/site MODEL_BASE_PATH=/models MODEL_NAME=model",
        f'ENTRYPOINT ["{PYTHON}", "/start.py"]',
        "EXPOSE 8500",
        base=base,
    )


def image(name: str, files: Files, *instructions: str, base: str | None = None) -> str:
    digest = hashlib.sha256(repr((base, instructions)).encode())
    for target, path in sorted(files.items()):
        if path.suffix != ".pyc":
            with path.open("rb") as file:
                digest.update(target.encode() + hashlib.file_digest(file, "sha1").digest())
    repository = f"slatewise-stand-in/{name}"
    tag = f"{repository}:{digest.hexdigest()[:16]}"
    made = output("docker", "images", "--format", "{{.Repository}}:{{.Tag}}", repository).split()
    if tag in made:
        return tag
    if made:
        output("docker", "rmi", "--force", *made)

    print(f"making {tag}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if base:
            recipe = Path(scratch, "Dockerfile")
            recipe.write_text("\n".join([f"FROM {base}", "COPY . /", *instructions]))
            command, files = ["build", "--quiet", "--tag", tag, "-"], files | {"/Dockerfile": recipe}
        else:
            command = ["import", *(f"--change={line}" for line in instructions), "-", tag]
        Path(scratch).chmod(0o1777)
        send(command, files, temporary=scratch)
    return tag


def send(command: list[str], files: Files, temporary: str) -> None:
    """Give the files to a Docker command as a tar stream, with an empty /tmp."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with (
        subprocess.Popen(["docker", *command], **pipes) as docker,
        tarfile.open(fileobj=docker.stdin, mode="w|", dereference=True, format=tarfile.GNU_FORMAT) as archive,
    ):
        archive.add(temporary, "tmp", recursive=False)
        for target, path in files.items():
            archive.add(path, target)
    if docker.returncode:
        sys.exit(f"docker {command[0]} failed")


def output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    os.environ.update(KAFKA_IMAGE=kafka(), REDIS_IMAGE=redis(), SERVING_IMAGE=serving())
    os.execvp(sys.argv[1], sys.argv[1:])
