# shellcheck shell=bash
# What tools/quickstart and tools/test share: system packages and the virtual environment. Sourced in the checkout's root.

export PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
missing=()

say() {
    printf '\n==> %s\n' "$*"
}

fail() {
    printf '\nError: %s\n' "$*" >&2
    exit 1
}

# Runs a command, showing a dot a second in place of its output. If it fails, the end of the output is shown.
with_dots() {
    local log status=0
    log=$(mktemp)
    "$@" </dev/null 2>&1 | tee "$log" | {
        local shown=$SECONDS
        while read -r -t 1 _ || (($? > 128)); do
            ((SECONDS == shown)) || printf .
            shown=$SECONDS
        done
        echo
    } || status=$?
    ((status == 0)) || tail -n 30 "$log" >&2
    rm -f "$log"
    return "$status"
}

find_python() {
    for python in ${PYTHON:+"$PYTHON"} python3 python3.{14,13,12,11}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    fail "Python 3.11 or later is needed. If it is installed, name it in the variable PYTHON."
}

# need PACKAGE CHECK...: the package is missing unless the check succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

need_python() {
    find_python
    python_package=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
    need "$python_package-venv" "$python" -m ensurepip --version
}

need_libvirt_and_python() {
    local headers
    need_python
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    # libvirt-python is published only as source.
    need "$python_package-dev" test -f "$headers/Python.h"
    need gcc command -v gcc
    need libc6-dev test -f /usr/include/stdio.h
    need pkg-config command -v pkg-config
    need libvirt-dev test -f /usr/include/libvirt/libvirt.h
    need libvirt-daemon command -v libvirtd
    need libvirt-daemon-driver-qemu has_qemu_driver
    need qemu-system-x86 command -v qemu-system-x86_64
    need qemu-utils command -v qemu-img
    need xorriso command -v xorriso
}

has_qemu_driver() {
    compgen -G '/usr/lib/*/libvirt/connection-driver/*_qemu.so' || compgen -G '/usr/lib*/libvirt/connection-driver/*_qemu.so'
}

install_missing() {
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || fail "Install what Debian calls ${missing[*]}, and run this again."
    say "Installing system packages, and starting none of their services: ${missing[*]}"
    local as_root=()
    if ((EUID != 0)); then
        as_root=(sudo)
        # sudo asks for a password if there is a terminal, and fails at once if there is none.
        sudo true || fail "That needs root. As root, run: $PWD/tools/install-packages ${missing[*]}"
    fi
    with_dots "${as_root[@]}" tools/install-packages "${missing[@]}" || fail "The packages could not be installed."
}

# pip_install ARGUMENT...: into .venv, unless the same was done before with the same requirements.
pip_install() {
    # A virtual environment stops working when it is moved, or its Python is replaced.
    if ! .venv/bin/python -c 'import pip' 2>/dev/null || [[ $(cat .venv/made-in 2>/dev/null) != "$PWD" ]]; then
        say "Making a virtual environment in .venv"
        if [[ -f .venv/made-in ]]; then
            rm -rf .venv
        fi
        with_dots "$python" -m venv .venv || fail "The virtual environment could not be made."
        echo "$PWD" >.venv/made-in
    fi
    local stamp
    stamp=.venv/installed-$(echo "$*" | cat - setup.cfg constraints.txt | sha256sum | cut -c 1-16)
    if [[ ! -f $stamp ]]; then
        say "Installing into .venv: ${*: -1}"
        with_dots .venv/bin/python -m pip install "$@" || fail "pip could not install that."
        touch "$stamp"
    fi
}
