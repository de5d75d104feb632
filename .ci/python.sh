#!/bin/sh
# The Python package, as the last commit has it. Needs git, micromamba, and the packages of requirements.txt in .venv
# or PYTHON. It leaves the wheel installed in target/python.
set -eu
cd "$(dirname "$0")/.."
root=$PWD python=${PYTHON:-$PWD/.venv/bin/python} networks=${NETWORKS:-$PWD/target/networks} full=$PWD/target/python
if ! git diff --quiet HEAD -- crates Cargo.toml Cargo.lock pyproject.toml; then
    echo "error: pip installs from git, so commit the changes first" >&2
    exit 1
fi
clean=$(mktemp -d)
trap 'rm -rf "$clean"' EXIT
export TILEWRIGHT_CACHE="$clean/cache" ORT_DISABLE_TELEMETRY=1 PYTHONPYCACHEPREFIX="$root/target/pycache"
unset TILEWRIGHT_NVRTC

"$python" conformance/networks.py "$networks"
"$python" crates/python/tests/installed.py "$networks/minilm" write "$clean/minilm.npz"
revision=$(git rev-parse HEAD)
cd "$clean"

install_and_run() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install -q --no-compile --cache-dir "$root/target/pip" "$2"
    "$1/bin/python" -P "$root/crates/python/tests/installed.py" "$networks/minilm" check minilm.npz
}
# A hook gives pip's clone the checkout's file times, so that Cargo takes what the checkout has built already.
mkdir hooks
cat >hooks/post-checkout <<'END'
#!/bin/sh
find . -name .git -prune -o -exec touch -c -r "$CHECKOUT/{}" {} ';'
END
chmod +x hooks/post-checkout
export CHECKOUT="$root" CARGO_BUILD_BUILD_DIR="$root/target" CARGO_TARGET_DIR="$clean/target"
export MATURIN_PEP517_ARGS="--profile dev --compression-method stored"
rm -rf "$root/target/pip/wheels"
(
    count=${GIT_CONFIG_COUNT:-0}
    export GIT_CONFIG_COUNT=$((count + 1)) "GIT_CONFIG_KEY_$count=core.hooksPath" "GIT_CONFIG_VALUE_$count=$clean/hooks"
    install_and_run from-git "git+file://$root@$revision"
    # This comes from pip's cache.
    "$python" -m pip wheel -q --no-deps --cache-dir "$root/target/pip" -w wheels "git+file://$root@$revision"
)
wheel=$(echo "$clean"/wheels/tilewright-*-abi3-*.whl)
install_and_run from-wheel "$wheel"

# PyPI's PyTorch would bring gigabytes of CUDA.
[ -x "$full/bin/python" ] ||
    micromamba create -q -y -p "$full" -c conda-forge --no-pyc python=3.11 pip 'pytorch=2.13.0=cpu_generic*' 'torchvision=0.28.0=cpu*'
pip="$full/bin/python -m pip --disable-pip-version-check -q"
$pip uninstall -y tilewright 2>/dev/null
$pip install --no-compile -c "$root/.ci/requirements.txt" "$wheel[cuda,torch]" mypy onnxruntime pytest transformers==4.57.6
"$full/bin/python" -m pytest -q -p no:cacheprovider "$root/crates/python/tests" --ignore-glob "$root/*_on_card.py"
"$full/bin/python" "$root/conformance/backend_tests.py" --sample 1 --every 3
