"""Install Tilewright in each way that the docs give, in a clean folder, and run MiniLM and the docs' examples with it.

Builds use the dev profile. It needs CMake, pkg-config, dpkg-dev, man, and the folders of conformance/networks.py.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
TOKENS = [101, 7592, 2088, 102]


def examples(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"error: {complaint}")


def replaced(text: str, old: str, new: str) -> str:
    require(old in text, f"the docs no longer say {old!r} in:\n{text}")
    return text.replace(old, new)


class Folder:
    """A folder outside the checkout, with the example model, and a prefix whose programs and libraries come first."""

    def __init__(self, path: Path, prefix: str = "", libdir: str = "lib") -> None:
        self.path, self.prefix, self.lib = path, path / prefix, path / prefix / libdir
        shutil.copytree(ROOT / "examples/digits", path, dirs_exist_ok=True)

    def run(self, script: str, **variables: str | Path) -> str:
        found = {
            "PATH": f"{self.prefix / 'bin'}:{os.environ['PATH']}",
            "CMAKE_PREFIX_PATH": self.prefix,
            "PKG_CONFIG_PATH": self.lib / "pkgconfig",
            "LD_LIBRARY_PATH": self.lib,
            "MANPATH": self.prefix / "share/man",
            "CHECKOUT": ROOT,
            "PROFILE": "dev",
        }
        environment = os.environ | {name: str(value) for name, value in (found | variables).items()}
        done = subprocess.run(["sh", "-ec", script], cwd=self.path, env=environment, capture_output=True, text=True)
        require(done.returncode == 0, f"this failed:\n{script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def verify(self, minilm: Path) -> None:
        require(self.run("command -v tilewright").startswith(str(self.prefix)), "the command was not installed")
        self.run('tilewright verify -q "$MINILM"', MINILM=minilm)


def from_git(folder: Folder, minilm: Path) -> None:
    """The repository is made of the working tree, so that what is not committed yet is tested too."""
    repository = ROOT / "target/packaged"
    shutil.rmtree(repository, ignore_errors=True)
    repository.mkdir(parents=True)
    folder.run(
        """git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard |
            tar -C "$CHECKOUT" --null --ignore-failed-read -cT - | tar -xC "$COPY"
        cd "$COPY" && git init -q && git add -A
        git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm copy""",
        COPY=repository,
    )
    # The dependencies come from the checkout's own builds, and Tilewright itself is not optimised.
    folder.run(
        replaced(examples("installing.md", "sh")[0], "install", "install --debug --target-dir built"),
        URL=repository.as_uri(),
        CARGO_INSTALL_ROOT=folder.prefix,
        CARGO_BUILD_BUILD_DIR=ROOT / "target",
        CARGO_PROFILE_DEV_OPT_LEVEL="0",
    )
    folder.verify(minilm)


def from_deb(folder: Folder, minilm: Path) -> None:
    """The package is unpacked here, and apt only says whether it would install it."""
    script = replaced(examples("installing.md", "sh")[1], "sudo apt", "apt-get --simulate")
    folder.run(replaced(script, "packaging/", '"$CHECKOUT"/packaging/'), DPKG_DEB_COMPRESSOR_TYPE="none")
    folder.run("dpkg-deb -x packages/*.deb . && rm -r packages")
    folder.verify(minilm)
    require("--refittable" in folder.run("man tilewright-build"), "the manual lacks an option")
    script = ". usr/share/bash-completion/completions/tilewright; COMP_WORDS=(tilewright ver); COMP_CWORD=1"
    offered = folder.run(f"bash -c '{script}; _tilewright tilewright ver tilewright; echo $COMPREPLY'")
    require(offered == "verify\n", f"bash completes `ver` to {offered!r}")
    for name in ("tilewright", "tilewright_runtime"):
        require(f"[lib{name}.so.0]" in folder.run(f'readelf -d "{folder.lib}/lib{name}.so"'), f"{name} has no soname")


def with_cmake(folder: Folder, minilm: Path) -> None:
    tokens = np.array([TOKENS])
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    expected = onnxruntime.InferenceSession(minilm / "model.onnx").run(None, feed)[0][0].mean(axis=0)
    shutil.copytree(ROOT / "examples/c", folder.path / "examples/c")
    build, embed = examples("c.md", "sh")[1].splitlines()
    folder.run(build)
    folder.run('tilewright build -q "$MINILM/model.onnx" -o minilm.engine', MINILM=minilm)
    for command in (embed, f"PATH= build/embed_engine minilm.engine {' '.join(map(str, TOKENS))}"):
        got = np.array(folder.run(command, LD_LIBRARY_PATH="").split(), np.float32)
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5, strict=True)


def with_pkg_config(folder: Folder, minilm: Path) -> None:
    program, *continuations = examples("c.md", "c")
    end = "    tw_context_destroy(context);"
    (folder.path / "digit.c").write_text(replaced(program, end, "".join(continuations) + end))
    printed = folder.run(examples("c.md", "sh")[0])
    require(re.search(r"probability (0\.[89]|1).*image has rank 4.*10 scores", printed, re.DOTALL), printed)
    folder.run(
        """c++ -x c++ digit.c -Wall -Werror -o static $(pkg-config --static --cflags --libs tilewright |
            sed 's/-ltilewright/-l:libtilewright.a/')
        LD_LIBRARY_PATH= ./static
        cc "$CHECKOUT/crates/capi/tests/api.c" -pthread -o api $(pkg-config --cflags --libs tilewright-runtime)
        tilewright build -q "$CHECKOUT/crates/cli/tests/data/lookup.onnx" -o lookup.engine
        PATH= ./api lookup.engine"""
    )


def within_onnxruntime(folder: Folder, minilm: Path) -> None:
    """The wheel's own tests cover `tilewright.PROVIDER_LIBRARY`."""
    script = replaced("".join(examples("onnxruntime.md", "python")), "import tilewright\n", "")
    script = replaced(script, "tilewright.PROVIDER_LIBRARY", repr(str(folder.lib / "libtilewright.so.0")))
    printed = folder.run('"$PYTHON" -c "$SCRIPT" 2>&1', PYTHON=sys.executable, SCRIPT=script)
    require(printed.startswith("7\n") and re.search(r"Tilewright claims (\d+) of \1 nodes", printed), printed)


def from_the_hub(folder: Folder, minilm: Path) -> None:
    """With an empty cache, so that it downloads."""
    folder.run(examples("hub.md", "sh")[0], HF_HUB_CACHE=folder.path / "hub")
    folder.run('tilewright run minilm.engine --data "$MINILM/test_data_set_0"', MINILM=minilm)


def as_a_migrant(folder: Folder, minilm: Path) -> None:
    page = (ROOT / "docs/migrating.md").read_text()
    folder.run("\n".join(re.findall(r"`(tilewright [^`]*)`", page)))
    header = (folder.prefix / "include/tilewright.h").read_text()
    helps = folder.run("for command in build bench profile; do tilewright $command --help; done")
    ours = "\n".join(line.rsplit(" | ", 1)[-1] for line in page.splitlines())
    for name in re.findall(r"\btw_\w+|(?<=`)--[a-z-]+\b(?=[ `])", ours):
        require(name in header + helps, f"docs/migrating.md names {name}, which does not exist")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minilm", type=Path, help="MiniLM's folder for `tilewright verify`")
    parser.add_argument("--no-git", action="store_true", help="leave out `cargo install`, which takes longest")
    args = parser.parse_args()
    libdir = "lib/" + subprocess.check_output(["dpkg-architecture", "-qDEB_HOST_MULTIARCH"], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TILEWRIGHT_CACHE"] = f"{scratch}/cache"
        debian = Folder(Path(scratch, "deb"), "usr", libdir)
        uses = (from_deb, with_cmake, with_pkg_config, within_onnxruntime, from_the_hub, as_a_migrant)
        checks = [(check, debian) for check in uses]
        for check, folder in checks if args.no_git else [*checks, (from_git, Folder(Path(scratch, "git")))]:
            before, began = os.times(), time.monotonic()
            check(folder, args.minilm.resolve())
            cpu = sum(os.times()[:4]) - sum(before[:4])
            print(f"{check.__name__}: passed in {time.monotonic() - began:.0f} s, {cpu:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
