#!/bin/bash
# Writes one config file for each daemon, with only that daemon's credentials, and one file of shared options.

function wharfinger_conf_of {
    echo "$WHARFINGER_CONF_DIR/wharfinger-${1#wf-}.conf"
}

# Omits devstack's query string, which asks for a character set and a plugin that Wharfinger does not use.
function wharfinger_database_url {
    local url
    url=$(database_connection_url "$1")
    echo "${url%%\?*}"
}

# Uses the daemon's own account instead of devstack's, which is the database's root user.
function wharfinger_api_database_url {
    local url
    url=$(wharfinger_database_url wharfinger_api)
    echo "${url%%://*}://wharfinger_$1:$(wharfinger_secret "database $1")@${url##*@}"
}

# Derived from a password that every node has, so all nodes get the same secret without another setting.
function wharfinger_secret {
    sha256sum <<<"$1 $SERVICE_PASSWORD" | cut -c 1-64
}

function wharfinger_configure {
    local service conf
    sudo install -d -o "$STACK_USER" "$WHARFINGER_CONF_DIR"
    rm -f "$WHARFINGER_CONF_DIR"/wharfinger*.conf
    iniset "$WHARFINGER_COMMON_CONF" DEFAULT debug "$ENABLE_DEBUG_LOG_LEVEL"
    for service in "${WHARFINGER_SERVICES[@]}"; do
        conf=$(wharfinger_conf_of "$service")
        install -m 600 /dev/null "$conf"
        case $service in
            wf-cell*) wharfinger_configure_cell "$conf" "${service#wf-cell}" ;;
            *) "wharfinger_configure_${service#wf-}" "$conf" ;;
        esac
    done
}

function wharfinger_configure_api {
    wharfinger_join_top "$1" api
    iniset "$1" api_database encryption_keys "$(wharfinger_secret encryption)"
    wharfinger_log_in_to_neighbours "$1"
    configure_keystone_authtoken_middleware "$1" nova
    iniset "$1" DEFAULT osapi_compute_listen_port "$WHARFINGER_API_PORT"
    iniset "$1" DEFAULT osapi_compute_workers "$API_WORKERS"
    iniset "$1" api compute_link_prefix "$(wharfinger_public_url compute)"
    iniset "$1" vnc novncproxy_base_url "http://$SERVICE_HOST:$WHARFINGER_CONSOLE_PORT/vnc_lite.html"
    iniset "$1" serial_console base_url "ws://$SERVICE_HOST:$WHARFINGER_CONSOLE_PORT/"
}

function wharfinger_configure_placement {
    iniset "$1" api_database connection "$(wharfinger_api_database_url placement)"
    configure_keystone_authtoken_middleware "$1" placement
    iniset "$1" placement listen_port "$WHARFINGER_PLACEMENT_PORT"
    iniset "$1" oslo_middleware enable_proxy_headers_parsing True
}

function wharfinger_configure_metadata {
    iniset "$1" api_database connection "$(wharfinger_api_database_url metadata)"
    iniset "$1" DEFAULT metadata_listen "$(ipv6_unquote "$SERVICE_LISTEN_ADDRESS")"
    iniset "$1" DEFAULT metadata_listen_port "$WHARFINGER_METADATA_PORT"
    iniset "$1" neutron metadata_proxy_shared_secret "$(wharfinger_secret metadata)"
}

# Updates the agents that devstack has configured on this node. They already use SERVICE_HOST.
function wharfinger_configure_metadata_agents {
    local conf
    for conf in "${Q_META_CONF_FILE:-}" "${OVN_META_CONF:-}" "${OVN_AGENT_CONF:-}"; do
        if [[ -f $conf ]]; then
            iniset "$conf" DEFAULT metadata_proxy_shared_secret "$(wharfinger_secret metadata)"
            iniset "$conf" DEFAULT nova_metadata_port "$WHARFINGER_METADATA_PORT"
        fi
    done
}

function wharfinger_configure_console {
    iniset "$1" api_database connection "$(wharfinger_api_database_url console)"
    iniset "$1" console listen "$(ipv6_unquote "$SERVICE_LISTEN_ADDRESS")"
    iniset "$1" console listen_port "$WHARFINGER_CONSOLE_PORT"
    iniset "$1" console novnc_path "$WHARFINGER_NOVNC_DIR"
}

function wharfinger_configure_images {
    iniset "$1" api_database connection "$(wharfinger_api_database_url images)"
    iniset "$1" image_gateway listen "$(ipv6_unquote "$SERVICE_LISTEN_ADDRESS")"
    iniset "$1" image_gateway listen_port "$WHARFINGER_IMAGES_PORT"
    iniset "$1" image_gateway ticket_keys "$(wharfinger_secret "image tickets")"
    wharfinger_log_in "$1" glance
}

function wharfinger_configure_scheduler {
    wharfinger_join_top "$1" scheduler
}

function wharfinger_configure_conductor {
    wharfinger_join_top "$1" conductor
    iniset "$1" api_database encryption_keys "$(wharfinger_secret encryption)"
    iniset "$1" image_gateway url "http://$SERVICE_HOST:$WHARFINGER_IMAGES_PORT"
    iniset "$1" image_gateway ticket_keys "$(wharfinger_secret "image tickets")"
    wharfinger_log_in_to_neighbours "$1"
    if [[ $WHARFINGER_DRIVER =~ ^(fake|hyperv)$ ]]; then
        # No agent of devstack's Neutron will see these guests' ports.
        iniset "$1" DEFAULT vif_plugging_timeout 0
    fi
}

function wharfinger_configure_cell {
    iniset "$1" DEFAULT transport_url "$(get_transport_url "wharfinger_cell$2")"
    iniset "$1" database connection "$(wharfinger_database_url "wharfinger_cell$2")"
    # The first cell uses the default port.
    if (($2 > 1)); then
        iniset "$1" monitoring port 0
    fi
}

function wharfinger_configure_compute {
    sudo install -d -o "$STACK_USER" "$WHARFINGER_STATE_DIR"
    iniset "$1" DEFAULT compute_driver "$WHARFINGER_DRIVER"
    iniset "$1" DEFAULT state_path "$WHARFINGER_STATE_DIR"
    iniset "$1" DEFAULT my_ip "$HOST_IP"
    if [[ $WHARFINGER_DRIVER == ironic ]]; then
        wharfinger_log_in "$1" ironic
    elif [[ $WHARFINGER_DRIVER == libvirt ]]; then
        # With devstack's default, kvm, a machine without KVM falls back to emulation.
        if [[ $LIBVIRT_TYPE == qemu ]]; then
            iniset "$1" libvirt virt_type qemu
        else
            iniset "$1" libvirt virt_type auto
        fi
        iniset "$1" libvirt volume_protocols rbd,iscsi,nvmeof
        configure_libvirt
        add_user_to_group "$STACK_USER" "$LIBVIRT_GROUP"
    fi
}

function wharfinger_join_top {
    iniset "$1" DEFAULT transport_url "$(get_transport_url wharfinger_top)"
    iniset "$1" api_database connection "$(wharfinger_api_database_url "$2")"
}

function wharfinger_log_in_to_neighbours {
    wharfinger_log_in "$1" glance
    wharfinger_log_in "$1" neutron
    if is_service_enabled c-api; then
        wharfinger_log_in "$1" cinder
    fi
}

function wharfinger_log_in {
    configure_keystoneauth "$1" nova "$2"
    # keystoneauth has replaced this option, and Wharfinger refuses options that it does not read.
    inidelete "$1" "$2" interface
    iniset "$1" "$2" valid_interfaces public
    iniset "$1" "$2" region_name "$REGION_NAME"
    if is_service_enabled tls-proxy; then
        iniset "$1" "$2" cafile "$SSL_BUNDLE_FILE"
    fi
}

function wharfinger_configure_apache {
    local path port
    for path in "compute:$WHARFINGER_API_PORT" "placement:$WHARFINGER_PLACEMENT_PORT"; do
        port=${path#*:} path=${path%:*}
        echo "<Location /$path>"
        echo "    ProxyPass http://127.0.0.1:$port retry=0 nocanon"
        echo "    RequestHeader set X-Forwarded-Prefix /$path"
        echo "</Location>"
    done | sudo tee "$(apache_site_config_for wharfinger)" >/dev/null
    enable_apache_mod headers norestart
    enable_apache_mod proxy norestart
    enable_apache_mod proxy_http norestart
    enable_apache_site wharfinger
    restart_apache_server
}

function wharfinger_configure_tempest {
    local feature
    iniset "$TEMPEST_CONFIG" service_available nova True
    iniset "$TEMPEST_CONFIG" compute flavor_ref 42
    iniset "$TEMPEST_CONFIG" compute flavor_ref_alt 84
    iniset "$TEMPEST_CONFIG" compute-feature-enabled personality True
    for feature in change_password spice_console swap_volume; do
        iniset "$TEMPEST_CONFIG" compute-feature-enabled "$feature" False
    done
}
