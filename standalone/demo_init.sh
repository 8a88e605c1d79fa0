#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the demo guest. It shows its metadata on the console, runs its user data as a shell script, says who it
# is over HTTP, and counts, so that anyone can tell a guest that kept running from one that booted again.

/bin/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
exec </dev/console >/dev/console 2>&1
mount -t proc proc /proc
mount -t sysfs sys /sys
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order

power_off() {
    echo GUEST-STOPPING
    sync
    poweroff -f
}

# The button's device has nothing to read until it is pressed.
for input in /sys/class/input/event*; do
    if [ "$(cat "$input/device/name")" = "Power Button" ]; then
        (dd if="/dev/input/${input##*/}" of=/dev/null bs=24 count=1 2>/dev/null && power_off) &
    fi
done

cat >/bin/leased <<'END'
#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev "$interface"
[ -z "$router" ] || ip route add default via "${router%% *}" 2>/dev/null
echo "$ip" >>/tmp/addresses
END
chmod +x /bin/leased
touch /tmp/addresses
for link in /sys/class/net/*; do
    link=${link##*/}
    ip link set "$link" up
    # Without an answer it goes on asking in the background.
    [ "$link" = lo ] || udhcpc -i "$link" -s /bin/leased -T 1 -A 3 -b >/dev/null 2>&1
done

for _ in $(seq 60); do
    mount -t iso9660 -o ro /dev/sr0 /config 2>/dev/null && break
    sleep 1
done
data=/config/openstack/latest
if [ -f $data/meta_data.json ]; then
    # Consoles end up in bug reports, so the password stays off it.
    echo "GUEST-META $(sed -E 's/"(admin_pass|random_seed)": "([^"\\]|\\.)*"/"\1": "***"/g' $data/meta_data.json)"
fi
if [ -f $data/user_data ]; then
    tr -d '\r' <$data/user_data >/user_data
    sh /user_data
fi

mkdir -p /www/cgi-bin
cat >/www/cgi-bin/index.cgi <<'END'
#!/bin/sh
text='"([^"\\]|\\.)*"'
who=$(grep -oE "\"uuid\": $text, \"name\": $text, \"hostname\": $text" /config/openstack/latest/meta_data.json)
printf 'Content-Type: application/json\r\n\r\n{%s"address": "%s", "boot_id": "%s", "uptime": %s}\n' "${who:+$who, }" \
    "$(head -n 1 /tmp/addresses)" "$(cat /proc/sys/kernel/random/boot_id)" "$(cut -d ' ' -f 1 /proc/uptime)"
END
chmod +x /www/cgi-bin/index.cgi
# A server that the user data started keeps the port.
httpd -h /www 2>/dev/null
echo "GUEST-READY $(cat /sys/class/dmi/id/product_uuid)"

ticks=0
while sleep 10; do
    ticks=$((ticks + 1))
    echo "GUEST-TICK $ticks"
done
