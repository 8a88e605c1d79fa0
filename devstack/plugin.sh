#!/bin/bash
# Replaces Nova and Placement with Wharfinger. devstack sources this once for each phase.

# shellcheck source=devstack/lib/install.sh
source "$WHARFINGER_DIR/devstack/lib/install.sh"
# shellcheck source=devstack/lib/configure.sh
source "$WHARFINGER_DIR/devstack/lib/configure.sh"
# shellcheck source=devstack/lib/cloud.sh
source "$WHARFINGER_DIR/devstack/lib/cloud.sh"
# shellcheck source=devstack/lib/enrol.sh
source "$WHARFINGER_DIR/devstack/lib/enrol.sh"
# shellcheck source=devstack/lib/run.sh
source "$WHARFINGER_DIR/devstack/lib/run.sh"

case "$1 ${2:-}" in
    "stack pre-install")
        if [[ $WHARFINGER_ROLE == compute ]]; then
            wharfinger_check_enrolment
        fi
        wharfinger_install_packages
        ;;
    "stack install")
        wharfinger_install
        ;;
    "stack post-config")
        echo_summary "Configuring Wharfinger"
        wharfinger_configure
        wharfinger_configure_metadata_agents
        if [[ $WHARFINGER_ROLE == compute ]]; then
            install -D -m 600 "$WHARFINGER_ENROLMENT" "$WHARFINGER_ENROLMENT_CONF"
        fi
        if is_service_enabled wf-api; then
            wharfinger_create_accounts
            wharfinger_create_stores
            wharfinger_configure_apache
        fi
        # Neutron needs Placement to start. The other daemons start after local.conf's [[post-config]] is applied.
        if is_service_enabled wf-placement && is_service_enabled q-placement neutron-placement; then
            wharfinger_run wf-placement
        fi
        ;;
    "stack extra")
        echo_summary "Starting Wharfinger"
        # Not earlier, because [[post-config]] may rename the host.
        if [[ $WHARFINGER_ROLE == all ]]; then
            wharfinger_enrol
        fi
        wharfinger_start
        if is_service_enabled wf-api; then
            wharfinger_create_flavors
        fi
        ;;
    "stack test-config")
        if is_service_enabled tempest && is_service_enabled wf-api; then
            wharfinger_configure_tempest
        fi
        ;;
    "unstack "*)
        wharfinger_stop
        ;;
    "clean "*)
        wharfinger_clean
        ;;
esac
