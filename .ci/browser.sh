# Source this from the repository's root. It installs Node, Chromium and the packages of web/.
browser_packages() {
    command -v npm >/dev/null || echo nodejs npm
    command -v "${CHROMIUM:-chromium}" >/dev/null || echo chromium fonts-dejavu-core
    for wanted in "$@"; do
        dpkg -s "$wanted" >/dev/null 2>&1 || echo "$wanted"
    done
}

# Takes more Debian packages.
install_browser() {
    if [ -n "$(browser_packages "$@")" ]; then
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(browser_packages "$@")
    fi
    npm install --prefix web --silent --no-audit --no-fund --ignore-scripts
}
