#!/bin/bash
# Stand-ins for the functions of devstack that the plugin calls, and a stack.sh in miniature: `stand_ins.sh PHASE...`.
# Calls that would change the machine are only noted, in $WORK/calls.
set -euo pipefail

declare -A GITDIR=([wharfinger]=$PROJECT)
TOP_DIR=$WORK/devstack DATA_DIR=$WORK/data STACK_USER=$(id -un) PYTHON=fake_python
ENABLED_SERVICES=${ENABLED_SERVICES:-key,n-api,n-cpu,n-cond,n-sch,n-novnc,n-api-meta,placement-api,placement-client,g-api,q-svc,tempest}
export TOP_DIR DATA_DIR STACK_USER PYTHON HOST_IP=127.0.0.1 SERVICE_HOST=cloud.test SERVICE_PROTOCOL=http SERVICE_TIMEOUT=120
export API_WORKERS=1 ENABLE_DEBUG_LOG_LEVEL=True LIBVIRT_TYPE=qemu LIBVIRT_GROUP=libvirt TEMPEST_CONFIG=$WORK/tempest.conf
export Q_META_CONF_FILE=$WORK/metadata_agent.ini OVN_META_CONF=$WORK/absent.ini OVN_AGENT_CONF=$WORK/ovn_agent.ini
# devstack's is every address.
export SERVICE_LISTEN_ADDRESS=127.0.0.1

note() { echo "$*" >>"$WORK/calls"; }
die() { echo "${*:2}" >&2 && exit 1; }
for name in define_plugin echo_summary install_package pip_install configure_libvirt add_user_to_group fake_python \
    recreate_database rpc_backend_add_vhost create_service_user get_or_create_service get_or_create_endpoint \
    enable_apache_mod enable_apache_site disable_apache_site restart_apache_server virsh; do
    eval "$name() { note $name \"\$@\"; }"
done

ipv6_unquote() { tr -d '[]' <<<"$1"; }
sudo() { "$@"; }
is_service_enabled() {
    local service
    for service; do
        [[ ,$ENABLED_SERVICES, != *,$service,* ]] || return 0
    done
    return 1
}
enable_service() { ENABLED_SERVICES+=$(printf ',%s' "$@"); }
disable_service() { ENABLED_SERVICES=$(tr , '\n' <<<"$ENABLED_SERVICES" | grep -vx "$1" | paste -sd,); }

iniset() {
    inidelete "$@"
    grep -qxF "[$2]" "$1" || echo "[$2]" >>"$1"
    sed -i "/^\[$2\]$/a $3 = $4" "$1"
}
inidelete() { touch "$1" && sed -i "/^\[$2\]$/,/^\[/{/^$3 = /d}" "$1"; }
iniget() { sed -n "/^\[$2\]$/,/^\[/s/^$3 = //p" "$1"; }

database_connection_url() { echo "$DATABASE_URL/$1?charset=utf8&plugin=dbcounter"; }
mysql() { tee -a "$WORK/sql" | mariadb --no-defaults --port "$DATABASE_PORT" "$@"; }
get_transport_url() { echo "rabbit://$1:$RABBIT_PASSWORD@$RABBIT_ADDRESS/$1"; }
configure_keystoneauth() {
    local setting
    note logs in as "$2"
    for setting in auth_type=password interface=public "auth_url=$KEYSTONE_URL" "username=$SERVICE_USER" \
        "password=$SERVICE_PASSWORD" project_name=service user_domain_name=Default project_domain_name=Default; do
        iniset "$1" "$3" "${setting%%=*}" "${setting#*=}"
    done
}
configure_keystone_authtoken_middleware() {
    configure_keystoneauth "$1" "$2" keystone_authtoken
    iniset "$1" keystone_authtoken www_authenticate_uri "$KEYSTONE_URL"
    iniset "$1" keystone_authtoken cafile ""
}

apache_site_config_for() { echo "$WORK/$1.apache.conf"; }
# Through the ProxyPass of the URL's path, as Apache would.
wait_for_service() {
    local path=${2#http://"$SERVICE_HOST"} backend
    backend=$(grep -A1 -xF "<Location ${path%/}>" "$(apache_site_config_for wharfinger)" | awk '/ProxyPass/ {print $2}')
    curl --silent --fail --noproxy '*' --retry "$1" --retry-delay 1 --retry-connrefused --output /dev/null "$backend/"
}
run_process() {
    note run_process "$1" "${3:-}"
    # shellcheck disable=SC2086
    [[ -e $WORK/$1.pid ]] || { $2 >"$WORK/$1.log" 2>&1 </dev/null & echo $! >"$WORK/$1.pid"; }
}
stop_process() {
    note stop_process "$1"
    if [[ -e $WORK/$1.pid ]]; then
        kill "$(cat "$WORK/$1.pid")" && rm "$WORK/$1.pid"
    fi
}

# shellcheck source=devstack/settings
source "${GITDIR[wharfinger]}/devstack/settings"
echo "$ENABLED_SERVICES" >"$WORK/enabled"
for phase; do
    # shellcheck source=devstack/plugin.sh disable=SC2086
    source "${GITDIR[wharfinger]}/devstack/plugin.sh" $phase
done
