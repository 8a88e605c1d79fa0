#!/bin/bash
# Gives this node's compute host its credentials.

function wharfinger_enrol {
    local host
    host=$(iniget "$WHARFINGER_COMPUTE_CONF" DEFAULT host)
    mkdir -p "$(dirname "$WHARFINGER_ENROLMENT_CONF")"
    rm -f "$WHARFINGER_ENROLMENT_CONF"
    "$WHARFINGER_VENV/bin/wharfinger" host enrol "${host:-$(hostname)}" --cell "cell$WHARFINGER_CELL" \
        --output "$WHARFINGER_ENROLMENT_CONF" --rabbitmqctl "sudo rabbitmqctl" --config-file "$WHARFINGER_CONDUCTOR_CONF"
}

# A further node cannot enrol itself, because it cannot manage the first node's broker.
function wharfinger_check_enrolment {
    if [[ ! -r $WHARFINGER_ENROLMENT ||
        $(iniget "$WHARFINGER_ENROLMENT" DEFAULT transport_url) != */wharfinger_cell$WHARFINGER_CELL ]]; then
        die $LINENO "WHARFINGER_ENROLMENT must name a copy of the file that this writes on the first node:" \
            "$WHARFINGER_VENV/bin/wharfinger host enrol $(hostname) --cell cell$WHARFINGER_CELL --output FILE" \
            "--rabbitmqctl 'sudo rabbitmqctl'"
    fi
}

# The broker outlives unstack.sh, and the new API database knows none of the earlier hosts.
function wharfinger_delete_host_users {
    local user
    for user in $(sudo rabbitmqctl list_permissions --silent --vhost "$1" | awk '/^host\./ {print $1}'); do
        sudo rabbitmqctl delete_user "$user"
    done
}
