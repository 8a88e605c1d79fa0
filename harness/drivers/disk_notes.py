"""A demo guest that keeps a note on its root disk when asked over HTTP, and counts on its console."""

import http.client
import re
import uuid

from harness.drivers.guest_http import ask

# The note is well past the file system, and is read from the disk itself.
KEEPER = b"""#!/bin/sh
mkdir -p /www/cgi-bin
cat >/www/cgi-bin/note <<'END'
#!/bin/sh
[ -z "$QUERY_STRING" ] || printf %s "$QUERY_STRING" | dd of=/dev/vda bs=512 seek=1000000 conv=sync,fsync 2>/dev/null
echo 3 >/proc/sys/vm/drop_caches
printf 'Content-Type: text/plain\\r\\n\\r\\n'
dd if=/dev/vda bs=512 skip=1000000 count=1 2>/dev/null | tr -d '\\0'
END
chmod +x /www/cgi-bin/note
(count=0; while sleep 0.5; do count=$((count + 1)); echo "COUNT $count."; done) &
"""


def write_note(address: str) -> str:
    note = uuid.uuid4().hex
    assert read_note(address, f"?{note}") == note
    return note


def read_note(address: str, query: str = "") -> str:
    ask(address)
    connection = http.client.HTTPConnection(address, timeout=120)
    try:
        connection.request("GET", f"/cgi-bin/note{query}")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def counts(console: str) -> list[int]:
    return [int(count) for count in re.findall(r"COUNT (\d+)\.", console)]
