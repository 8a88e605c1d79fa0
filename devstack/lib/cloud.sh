#!/bin/bash
# Creates what devstack creates only for Nova and Placement: users, the catalog, databases, vhosts and flavors.

function wharfinger_public_url {
    echo "$SERVICE_PROTOCOL://$SERVICE_HOST/$1"
}

# The accounts have the names that devstack has configured in Neutron and Cinder.
function wharfinger_create_accounts {
    create_service_user nova admin
    create_service_user placement admin
    get_or_create_service nova compute "Wharfinger Compute API"
    get_or_create_endpoint compute "$REGION_NAME" "$(wharfinger_public_url compute)/v2.1"
    get_or_create_service placement placement "Wharfinger Placement API"
    get_or_create_endpoint placement "$REGION_NAME" "$(wharfinger_public_url placement)"
}

function wharfinger_sql {
    mysql -u"$DATABASE_USER" -p"$DATABASE_PASSWORD" -h"$MYSQL_HOST"
}

# Only the conductor's account gets its grant here. The other grants name tables, so they follow `db sync`.
function wharfinger_create_database_accounts {
    local daemon
    for daemon in conductor api placement scheduler metadata console images; do
        echo "DROP USER IF EXISTS wharfinger_$daemon;"
        echo "CREATE USER wharfinger_$daemon IDENTIFIED BY '$(wharfinger_secret "database $daemon")';"
    done | wharfinger_sql
    "$WHARFINGER_VENV/bin/wharfinger" db grants --database wharfinger_api --account-prefix wharfinger_ |
        grep "TO wharfinger_conductor;" | wharfinger_sql
}

function wharfinger_create_stores {
    local cell wharfinger=$WHARFINGER_VENV/bin/wharfinger
    recreate_database wharfinger_api
    wharfinger_create_database_accounts
    rpc_backend_add_vhost wharfinger_top
    "$wharfinger" db sync --config-file "$WHARFINGER_CONDUCTOR_CONF"
    "$wharfinger" db grants --database wharfinger_api --account-prefix wharfinger_ | wharfinger_sql
    for cell in $(seq "$WHARFINGER_CELLS"); do
        recreate_database "wharfinger_cell$cell"
        rpc_backend_add_vhost "wharfinger_cell$cell"
        sudo rabbitmqctl set_policy --vhost "wharfinger_cell$cell" --apply-to queues expire . \
            '{"message-ttl": 60000, "expires": 3600000}'
        wharfinger_delete_host_users "wharfinger_cell$cell"
        "$wharfinger" db sync --config-file "$(wharfinger_conf_of "wf-cell$cell")"
        get_transport_url "wharfinger_cell$cell" |
            "$wharfinger" cell add "cell$cell" --config-file "$WHARFINGER_CONDUCTOR_CONF"
    done
}

# devstack's usual flavors, and two for Tempest. Reusing one token takes a second instead of half a minute.
function wharfinger_create_flavors {
    local id name ram disk vcpus token
    token=$(openstack --os-cloud devstack-admin token issue -f value -c id)
    while read -r id name ram disk vcpus; do
        curl --fail --silent --show-error --noproxy '*' --output /dev/null \
            --header "X-Auth-Token: $token" --header "Content-Type: application/json" \
            --data "{\"flavor\": {\"id\": \"$id\", \"name\": \"$name\", \"ram\": $ram, \"disk\": $disk, \"vcpus\": $vcpus}}" \
            "http://127.0.0.1:$WHARFINGER_API_PORT/v2.1/flavors"
    done <<EOF
1  m1.tiny   512   1   1
2  m1.small  2048  20  1
3  m1.medium 4096  40  2
4  m1.large  8192  80  4
5  m1.xlarge 16384 160 8
c1 cirros256 256   1   1
d1 ds512M    512   5   1
d2 ds1G      1024  10  1
d3 ds2G      2048  10  2
d4 ds4G      4096  20  4
42 m1.nano   192   1   1
84 m1.micro  256   1   1
EOF
}
