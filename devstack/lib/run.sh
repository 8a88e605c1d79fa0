#!/bin/bash
# Starts, stops and removes the daemons.

function wharfinger_run {
    local program=wharfinger-${1#wf-} group="" files
    files="--config-file $WHARFINGER_COMMON_CONF --config-file $(wharfinger_conf_of "$1")"
    if [[ $1 == wf-cell* ]]; then
        program=wharfinger-cell
    elif [[ $1 == wf-compute ]]; then
        files+=" --config-file $WHARFINGER_ENROLMENT_CONF"
        if wharfinger_uses_libvirt; then
            group=$LIBVIRT_GROUP
        fi
    fi
    run_process "$1" "$WHARFINGER_VENV/bin/$program $files" "$group"
}

function wharfinger_start {
    local service path
    for service in "${WHARFINGER_SERVICES[@]}"; do
        wharfinger_run "$service"
    done
    for path in compute placement; do
        if ! wait_for_service "$SERVICE_TIMEOUT" "$(wharfinger_public_url $path)/"; then
            die $LINENO "Wharfinger's $path API did not start."
        fi
    done
    if is_service_enabled wf-compute; then
        wharfinger_wait_for_host
    fi
}

function wharfinger_wait_for_host {
    local deadline=$((SECONDS + SERVICE_TIMEOUT)) host
    host=$(iniget "$WHARFINGER_ENROLMENT_CONF" DEFAULT host)
    until [[ $(openstack --os-cloud devstack-admin compute service list --service nova-compute --host "$host" -f value -c State) == up ]]; do
        if ((SECONDS > deadline)); then
            die $LINENO "The compute host did not come up. See: journalctl -u devstack@wf-compute"
        fi
        sleep 1
    done
}

function wharfinger_stop {
    local service
    for service in "${WHARFINGER_SERVICES[@]}"; do
        stop_process "$service"
    done
    if wharfinger_uses_libvirt; then
        wharfinger_remove_guests
    fi
    # The next stack.sh creates empty databases, which this host's old journal would contradict.
    sudo rm -rf "$WHARFINGER_STATE_DIR"
}

# Only guests with disks in this host's directory are removed.
function wharfinger_remove_guests {
    local domain
    for domain in $(sudo virsh list --all --uuid); do
        if sudo virsh dumpxml "$domain" | grep -qF "$WHARFINGER_STATE_DIR/"; then
            sudo virsh destroy "$domain" || true
            sudo virsh undefine --managed-save --nvram "$domain"
        fi
    done
}

function wharfinger_clean {
    if is_service_enabled wf-api; then
        disable_apache_site wharfinger
        sudo rm -f "$(apache_site_config_for wharfinger)"
    fi
    sudo rm -rf "$WHARFINGER_CONF_DIR" "$WHARFINGER_STATE_DIR" "$WHARFINGER_VENV"
}
