# shellcheck shell=sh
# Set-up shared by the other scripts, which source this from the top of the checkout.

VENV=${TOPOMAP_VENV:-$PWD/.venv}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

can_be_root() {
    [ "$(id -u)" -eq 0 ] || sudo -n true 2>/dev/null
}

# install_packages NAME...: Debian or Ubuntu packages. Needs root only if some are missing.
install_packages() {
    missing=
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing system packages:$missing" >&2
    as_root apt-get -qq update
    # shellcheck disable=SC2086 # one word per package
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y install --no-install-recommends $missing >/dev/null
}

# Debian's Python cannot put pip into an environment without python3-venv, which a user without root cannot install.
bootstrap_pip() {
    if python3 -m pip --python "$VENV/bin/python" install -q pip 2>/dev/null; then return; fi
    mkdir -p "$VENV/apt/lists/partial"
    set -- -qq -o "Dir::State::Lists=$VENV/apt/lists" -o "Dir::Cache=$VENV/apt" -o Debug::NoLocking=1
    (cd "$VENV/apt" && apt-get "$@" update && apt-get "$@" download python3-pip-whl && dpkg-deb -x ./*.deb .)
    "$VENV/bin/python" "$(echo "$VENV"/apt/usr/share/python-wheels/pip-*.whl)/pip" install -q pip
    rm -rf "$VENV/apt"
}

# install_topomap [PIP ARGUMENT...]: builds this checkout into $VENV, which it creates and puts first on PATH.
install_topomap() {
    if ! command -v "${CXX:-c++}" >/dev/null || ! command -v python3 >/dev/null; then
        install_packages g++ make python3 python3-venv ca-certificates
    elif ! python3 -c 'import ensurepip' 2>/dev/null && can_be_root; then
        install_packages python3-venv
    fi
    if ! "$VENV/bin/python" -c 'import pip' 2>/dev/null; then
        python3 -m venv "$VENV" >/dev/null 2>&1 || { python3 -m venv --without-pip "$VENV" && bootstrap_pip; }
    fi
    PATH=$VENV/bin:$PATH
    echo "Building topomap into $VENV, which takes a few minutes" >&2
    python -m pip install -q --disable-pip-version-check "$@"
}
