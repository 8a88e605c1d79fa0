#!/bin/bash
# Installs the packages.

function wharfinger_uses_libvirt {
    is_service_enabled wf-compute && [[ $WHARFINGER_DRIVER == libvirt ]]
}

function wharfinger_install_packages {
    if is_service_enabled wf-compute && [[ $WHARFINGER_DRIVER != fake ]]; then
        install_package xorriso
    fi
    if is_service_enabled wf-console; then
        install_package novnc
    fi
    if wharfinger_uses_libvirt; then
        # shellcheck source=/dev/null
        source "$TOP_DIR/lib/nova_plugins/functions-libvirt"
        install_libvirt
    fi
}

function wharfinger_install {
    local extras=""
    if is_service_enabled wf-compute && [[ $WHARFINGER_DRIVER != fake ]]; then
        extras="[$WHARFINGER_DRIVER]"
    fi
    "$PYTHON" -m venv "$WHARFINGER_VENV"
    "$WHARFINGER_VENV/bin/pip" install --constraint "$WHARFINGER_DIR/constraints.txt" --editable "$WHARFINGER_DIR$extras"
    # For devstack's own `openstack` command. The plugin needs nothing that the client lacks.
    pip_install --no-deps -e "$WHARFINGER_DIR"
}
